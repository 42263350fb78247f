#include <float.h>

#include "model/weights/parameters.h"
#include "tests/support/support.h"

static void one_bad_value_is_found_wherever_it_lies(void **state) {
    (void)state;
    enum { MOST = 100 };
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (int count = 0; count < MOST; count++) {
        float values[MOST];
        for (int i = 0; i < MOST; i++) values[i] = i < count ? -FLT_MAX : NAN;
        assert_true(all_finite(values, count));
        for (int i = 0; i < count; i++) {
            values[i] = bad[i % COUNT(bad)];
            assert_false(all_finite(values, count));
            values[i] = 0;
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_bad_value_is_found_wherever_it_lies)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
