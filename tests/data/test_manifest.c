/* Reading manifests for their texts, and writing them back. */
#include "base/file.h"
#include "data/manifest/manifest.h"
#include "tests/data/fixtures.h"

static void collect(void *texts, const char *text, Location at) { buffer_printf(texts, "%d:%s ", (int)at.line, text); }

static void expect_texts(const char *contents, const char *field, const char *expected) {
    Report report = {0};
    Buffer texts = {0};
    assert_ok(manifest_read_texts(scratch_file("m.json", contents), field, collect, &texts, &report), &report);
    assert_string_equal(texts.data, expected);
    free(texts.data);
}

static void texts_are_read_however_the_file_was_saved(void **state) {
    (void)state;
    expect_texts("\xEF\xBB\xBF{\"text\": \"a\"}\r\n \t\r\n\xEF\xBB\xBF {\"text\": \"b\"} \r{\"text\": \"c\"}", NULL,
                 "1:a 3:b 4:c ");
    expect_texts("{\"text\": \"a\", \"answer\": \"b\", \"id\": 18446744073709551615}\n", "answer", "1:b ");
    expect_texts("{\"_skipme\": \"noisy\"}\n{\"_skipme\": 1}\n{\"_skipme\": true}\n"
                 "{\"_skipme\": \"\", \"text\": \"a\"}\n{\"_skipme\": 0, \"text\": \"b\"}\n",
                 NULL, "4:a 5:b ");
    scratch_file("words.txt", "a");
    expect_texts("{\"text_filepath\": \"words.txt\"}\n{\"normalized_text\": \"b\"}\n", "text", "1:a 2:b ");
}

/* The manifest is a good line and then `rest`. */
static void expect_fault(const char *rest, const char *message) {
    Report report = {0};
    Buffer texts = {0};
    char *contents = string_format("{\"text\": \"a\"}\n%s", rest);
    assert_int_equal(manifest_read_texts(scratch_file("m.json", contents), NULL, collect, &texts, &report), ST_INPUT);
    assert_int_equal(report.messages.count, 1);
    assert_reported(&report, SEVERITY_ERROR, "m.json:2: ");
    assert_reported(&report, SEVERITY_ERROR, message);
    free(contents);
    free(texts.data);
    report_free(&report);
}

static void each_fault_is_named(void **state) {
    (void)state;
    expect_fault("{\"text\": \"a", "incomplete");
    expect_fault("{\"text\": \"a\"},", "text after the object");
    expect_fault("{'text': 'a'}", "double quotes");
    expect_fault("{\"text\": \"\xB4\xDF\"}\n{\"text\": \"\xB4\xDF\"}", "iconv");
    expect_fault("{\n  \"text\": \"a\"\n}\n", "one object per line");
    expect_fault("{\"text\": \"a\", \"text\": \"b\"}", "duplicate");
    expect_fault("{\"text\": \"a\", \"duration\": nan}", "nan");
    expect_fault("{\"text\": NaN}", "must be a string, not [\"NaN\"]");
    expect_fault("NaN", "not a valid JSON object");
    expect_fault("-Infinity", "not a valid JSON object");
    expect_fault("a.wav,hello", "not a valid JSON object");
    expect_fault("{\"text\": 12}", "\"text\" must be a string, not 12");
    expect_fault("{\"text\": null}", "not null");
    expect_fault("{\"sentence\": \"a\"}", "no \"text\"; its keys are: \"sentence\"");
    expect_fault("{\"text_filepath\": \"absent.txt\"}", "absent.txt");

    char *endless = string_format("{\"text\": \"%*s\"}", MANIFEST_LINE_LIMIT, "");
    expect_fault(endless, "over the limit");
    free(endless);
}

static void add_prediction(void *context, int64_t line, json_t *added) {
    (void)context;
    if (line == 4) return;
    json_object_set_new(added, "pred_text", json_string("\"닭\""));
    json_object_set_new(added, "loss", line == 1 ? json_real(0.1) : json_null());
}

static void annotation_keeps_lines_as_written(void **state) {
    (void)state;
    const char *input =
        scratch_file("in.json", "{\"duration\":1.10 } \r\n\n{\"loss\": 3, \"id\": 7}\n{\"_skipme\": 1}\n{}");
    Report report = {0};
    Buffer output = {0};
    assert_ok(manifest_annotate(input, scratch_path("out.json"), add_prediction, NULL, &report), &report);
    assert_ok(file_read(scratch_path("out.json"), 1000, ST_INPUT, &output, &report), &report);
    assert_string_equal(output.data, "{\"duration\":1.10 , \"pred_text\": \"\\\"닭\\\"\", \"loss\": 0.1}\n"
                                     "{\"loss\": null, \"id\": 7, \"pred_text\": \"\\\"닭\\\"\"}\n"
                                     "{\"_skipme\": 1}\n"
                                     "{\"pred_text\": \"\\\"닭\\\"\", \"loss\": null}\n");
    free(output.data);

    input = scratch_file("in.json", "{}\n{oops}\n");
    assert_int_equal(manifest_annotate(input, scratch_path("none.json"), add_prediction, NULL, &report), ST_INPUT);
    assert_false(path_exists(scratch_path("none.json")));
    report_free(&report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(texts_are_read_however_the_file_was_saved),
        cmocka_unit_test(each_fault_is_named),
        cmocka_unit_test(annotation_keeps_lines_as_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
