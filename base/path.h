/* Paths and folders. */
#pragma once

#include "base/report.h"

BEGIN_C

bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Not a folder, a pipe or a device. */
bool path_is_file(const char *path);
/* Also true if an error, such as a lack of permission, hides the answer. */
bool path_may_be_file(const char *path);
/* Whether both exist and are one file or folder. */
bool path_same_file(const char *a, const char *b);
/* Whether a file could be made there, with any missing folders. If not, errno says why. */
bool path_can_be_written(const char *path);
/* The room on the disk that has, or would have, this path. */
int64_t path_free_bytes(const char *path);
/* Points into path. */
const char *path_name(const char *path);
/* The caller frees these. An absolute name ignores the folder; the parent of a bare name is ".". */
char *path_join(const char *folder, const char *name);
char *path_parent(const char *path);
/* The name, taken from the folder that holds the file. */
char *path_beside(const char *file, const char *name);
/* From the working folder. Links stay as they are. */
char *path_absolute(const char *path);
/* Absolute, with its folder resolved if that exists. A link keeps its name: only by that is a .pcm file known. */
char *path_in_real_folder(const char *path);

/* Makes the folder and its missing parents. */
Status folder_make(const char *path, Report *report);
/* The same for the folder that is to hold this file. */
Status folder_make_for(const char *file, Report *report);

END_C
