/* Roles that the analysis works out or plots, blocks, and the folding of equal buffers. */
#include "tests/tracking/fixture.h"

#include <stdio.h>

static void set_up(void) {
    begin_profile();
    ta_describe_the_rest();
}

TestSuite(roles, .init = set_up, .fini = free_profile);

static void *take_in_pass(const char *module, size_t size) {
    ta_scope *scope = op("f");
    ta_scope_label(scope, TA_LABEL_PHASE, "forward");
    ta_scope_label(scope, TA_LABEL_MODULE, module);
    void *buffer = take(size);
    ta_scope_end(scope);
    return buffer;
}

Test(roles, a_buffer_without_one_is_temporary_if_it_is_scratch_or_a_brief_result) {
    void *data = take(1);
    take_in_pass("kept", 20);
    void *brief = take_in_pass("brief", 300);
    ta_scope *scope = op("kernel");
    give(take(4000));
    ta_scope_end(scope);
    give(data);
    ta_profile_step(profile);
    give(brief);
    cr_assert(by_role("temporary") == 4320 && by_role("other") == 1);
    ta_profile_step(profile);
    cr_assert(by_role("temporary") == 4300 && by_role("other") == 21);
}

Test(roles, results_that_pile_up_are_no_temporaries_even_without_steps) {
    for (size_t i = 0; i < 100; i++) {
        take_in_pass("head", 10);
    }
    cr_assert(by_role("other") == 920 && by_role("temporary") == 80);
}

Test(roles, a_weak_description_fills_only_what_is_unknown) {
    void *weight = take(8);
    DESCRIBE(weight, .role = "parameter");
    DESCRIBE(weight, .role = "activation", .dtype = "int8", .flags = TA_DESCRIBE_UNKNOWN_ONLY);
    cr_assert(by_role("parameter") == 8 && strcmp(device(0)->largest.items->dtype, "int8") == 0);
    cr_assert_eq(DESCRIBE(weight, .flags = 4), TA_ERROR_INVALID_ARGUMENT);
}

Test(roles, one_from_now_on_leaves_the_past_as_it_was) {
    void *old = take(100), *new = take_in_pass("update", 100);
    DESCRIBE(old, .role = "parameter");
    give(take(5));
    DESCRIBE(old, .role = "temporary", .flags = TA_DESCRIBE_FROM_NOW_ON);
    DESCRIBE(new, .role = "parameter", .name = "w", .flags = TA_DESCRIBE_FROM_NOW_ON);
    cr_assert(by_role("parameter") == 100 && by_role("temporary") == 100);
    give(old);
    cr_assert(by_role("parameter") == 100 && by_role("temporary") == 100);
    void *last = take(1000);
    cr_assert(by_role("parameter") == 100 && by_role("other") == 1000);
    /* The peak is now, so it has the new description and not both. */
    DESCRIBE(last, .role = "gradient", .flags = TA_DESCRIBE_FROM_NOW_ON);
    DESCRIBE(new, .role = "buffer", .flags = TA_DESCRIBE_FROM_NOW_ON);
    cr_assert(by_role("gradient") == 1000 && by_role("buffer") == 100);
    cr_assert(by_role("parameter") == 0 && by_role("other") == 0);
}

Test(roles, equal_buffers_fold_however_many_there_are_and_modules_sum_by_block) {
    for (int layer = 0; layer < 100; layer++) {
        char module[32], name[32];
        (void)snprintf(module, sizeof module, "Net.h.%d.fc1", layer);
        (void)snprintf(name, sizeof name, "h.%d.fc1.weight", layer);
        DESCRIBE(take(64), .role = "parameter", .name = name, .module = module);
        void *saved = take_in_pass(module, 64);
        DESCRIBE(saved, .role = "activation");
        take(1 + (size_t)layer % 50);
    }
    DESCRIBE(take(64), .role = "parameter", .name = "h.0.fc2.weight", .module = "Net.layer_0.fc2");
    const struct device_report *cpu = device(0);
    const struct buffer_figures *rows = cpu->folded.items;
    cr_assert(rows[0].count == 100 && strcmp(rows[0].name, "h.*.fc1.weight") == 0);
    cr_assert(rows[1].count == 1 && strcmp(rows[1].name, "h.0.fc2.weight") == 0);
    cr_assert(rows[2].count == 100 && strcmp(rows[2].module, "Net.h.*.fc1") == 0);
    cr_assert(rows[MAX_LARGEST - 1].bytes == 22 && rows[MAX_LARGEST - 1].count == 2);
    cr_assert(bytes_of(cpu->blocks_at_peak, "Net.h.12") == 128 &&
              bytes_of(cpu->blocks_at_peak, "Net.layer_0") == 64);
    assert_has(ta_profile_table(profile, 0, 0, 0),
               "  100 x       64 B  parameter, h.*.fc1.weight\n");
}

/* Long enough for the points to be merged several times. */
enum { EVENTS = 6 * MAX_POINTS, SLOTS = 64, NAMED = 3 };

static void check_points(size_t (*changes)[NAMED], const char *const *names) {
    const struct device_report *cpu = device(0);
    size_t levels[NAMED] = {0}, event = 0;
    for (size_t i = 0; i < cpu->point_count; i++) {
        for (; event <= cpu->points[i].event; event++) {
            for (size_t role = 0; role < NAMED; role++) {
                levels[role] += changes[event][role];
            }
        }
        for (size_t role = 0; role < NAMED; role++) {
            CHECK(strcmp(cpu->plotted_roles[FIRST_ROLE + role], names[role]) == 0);
            CHECK(cpu->points[i].roles.bytes[FIRST_ROLE + role] == levels[role]);
        }
    }
}

Test(roles, the_timeline_has_each_buffer_under_its_last_role) {
    static const char *const names[NAMED] = {"parameter", "gradient", "activation"};
    static size_t changes[EVENTS + 1][NAMED];
    struct {
        void *ptr;
        size_t bytes, role, birth;
    } slots[SLOTS] = {0};
    uint64_t seed = 1;
    for (size_t event = 1; event <= EVENTS; event++) {
        /* The higher slots are rarely chosen, and so live long. */
        size_t index = event <= NAMED ? event : random_size(&seed, SLOTS) - 1;
        __typeof__(&slots[0]) slot = &slots[index];
        size_t role = event <= NAMED ? event - 1 : next_random(&seed) % NAMED;
        if (slot->ptr) {
            changes[slot->birth][slot->role] -= slot->bytes;
            changes[slot->birth][role] += slot->bytes;
            changes[event][role] -= slot->bytes;
            DESCRIBE(slot->ptr, .role = names[role]);
            give(slot->ptr);
            slot->ptr = NULL;
        } else {
            slot->bytes = random_size(&seed, 4096);
            slot->ptr = take(slot->bytes);
            slot->role = role;
            slot->birth = event;
            changes[event][role] += slot->bytes;
            DESCRIBE(slot->ptr, .role = names[role]);
        }
        if (event % 4099 == 0) {
            check_points(changes, names);
        }
    }
    check_points(changes, names);
}

Test(roles, the_parts_of_the_peak_add_up_what_has_a_role_a_module_and_an_op_in_common) {
    ta_describe_the_rest();
    for (size_t i = 0; i < 2; i++) {
        DESCRIBE(take_in("empty", "a.py:1", 100), .role = "parameter", .module = "Net.h.3.mlp");
    }
    DESCRIBE(take_in("empty", "a.py:2", 30), .role = "gradient", .module = "Net.h.3.mlp");
    give(take(7));
    assert_size(device(0)->peak, 237);
    assert_has(ta_profile_timeline(profile),
               "{\"bytes\":200,\"role\":\"parameter\",\"block\":\"Net.h.3\",\"module\":"
               "\"Net.h.3.mlp\",\"op\":\"empty\"},\n{\"bytes\":30,\"role\":\"gradient\",\"block\":"
               "\"Net.h.3\",\"module\":\"Net.h.3.mlp\",\"op\":\"empty\"},\n{\"bytes\":7,\"role\":"
               "\"other\",\"block\":null,\"module\":null,\"op\":\"(no op)\"}]");
}
