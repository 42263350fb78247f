/* A config of another size than its checkpoint has one cause and hundreds of tensors at fault. */
#pragma once

#include "model/checkpoint/load.h"

/* One error with the overrides that would give the model the source's sizes, if its tensors show any other. */
Status sizes_check(const Model *m, const LoadRequest *request, const WeightSource *source, Report *report);

/* The number of the encoder layer that a file's tensor belongs to, from 0; or -1. */
long layer_named(const char *name);
