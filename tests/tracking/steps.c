/* Steps, leaks and the timeline. */
#include "tests/tracking/fixture.h"

#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

TestSuite(steps, .init = begin_profile, .fini = free_profile);

Test(steps, each_has_its_own_peak) {
    void *kept = take_in("a", "", 100);
    give(take_in("b", "", 50));
    ta_profile_step(profile);
    give(kept);
    give(take_in("c", "", 60));
    ta_profile_step(profile);
    give(take_in("d", "", 500));
    ta_profile_step(profile);
    const struct device_report *cpu = device(0);
    const struct step_figures *steps = cpu->steps;
    cr_assert(cpu->step_count == 3 && cpu->peak_step == 3);
    cr_assert(steps[0].step.peak == 150 && steps[0].step.live == 100);
    cr_assert_str_eq(steps[0].peak_op.names[0], "b");
    cr_assert(steps[1].step.peak == 100 && steps[1].peak_op.count == 0, "highest as it began");
    cr_assert(steps[2].step.first == 3 && steps[2].step.peak == 500 && steps[2].step.live == 0);
}

Test(steps, a_long_run_is_thinned_with_its_peaks_exact) {
    enum { STEPS = 3 * MAX_STEP_ENTRIES + 1, ODD_ONE = 12345 };
    take_in("weights", "", 1000);
    for (size_t step = 1; step <= STEPS; step++) {
        give(take_in(step == ODD_ONE ? "spike" : "f", "", step == ODD_ONE ? 7777 : 1 + step % 64));
        ta_profile_step(profile);
    }
    const struct device_report *cpu = device(0);
    size_t next = 1;
    for (size_t i = 0; i < cpu->step_count; i++) {
        const struct step *step = &cpu->steps[i].step;
        CHECK(step->first == next && step->count <= 4);
        next += step->count;
        CHECK((step->peak == 8777) == (step->first <= ODD_ONE && ODD_ONE < next));
    }
    assert_size(next, STEPS + 1);

    size_t spikes = 0;
    for (size_t i = 0; i < cpu->point_count; i++) {
        const struct point *point = &cpu->points[i];
        CHECK(point->holders.held[0] + point->holders.held[1] == point->bytes &&
              point->holders.held[0] >= point->holders.held[1]);
        CHECK(i == 0 || point->event > point[-1].event);
        spikes += point->bytes == 8777 && point->step == ODD_ONE && point->event == 2 * ODD_ONE &&
                  strcmp(report.names[point->holders.ids[0]], "spike") == 0;
    }
    cr_assert(spikes == 1 && cpu->point_count > MAX_POINTS / 2 && cpu->point_count <= MAX_POINTS);
}

Test(steps, a_point_lists_its_largest_holders) {
    for (char name[2] = "a"; *name <= 'z'; ++*name) {
        take_in(name, "", 1 + (size_t)(*name - 'a') * 7 % 26);
    }
    const struct device_report *cpu = device(0);
    assert_size(cpu->point_count, 27);
    for (size_t i = 0; i < MAX_HOLDERS; i++) {
        assert_size(cpu->points[26].holders.held[i], 26 - i);
    }
}

Test(steps, memory_does_not_grow_with_the_run, .disabled = SANITIZED) {
    size_t early = 0;
    for (size_t step = 0; step < 300000; step++) {
        give(take_in("f", "a.py:1", 1 + step % 1000));
        ta_profile_step(profile);
        early = step == 100 ? mallinfo2().uordblks + mallinfo2().hblkhd : early;
    }
    size_t full_lists = MAX_STEP_ENTRIES * sizeof(struct step) + MAX_POINTS * sizeof(struct point);
    /* glibc maps each list in whole pages, which shows only where they are larger than 4 KiB. */
    size_t rounding = 2 * ((size_t)getpagesize() - 4 * KIB);
    assert_at_most(mallinfo2().uordblks + mallinfo2().hblkhd, early + full_lists + rounding);
}

/* ---- Leaks. Each pattern gives the bytes that one site holds at the end of a step. ---- */

static size_t appended(size_t step, size_t steps) { return (void)steps, 4 * step; }
static size_t every_tenth_step(size_t step, size_t steps) { return (void)steps, step / 10 * 64; }
static size_t from_halfway(size_t step, size_t steps) { return excess_over(step, steps / 2); }
static size_t made_in_step_one(size_t step, size_t steps) { return (void)step, (void)steps, 9999; }
static size_t made_late(size_t step, size_t steps) { return step > steps * 3 / 4 ? 9999 : 0; }
static size_t filled_up(size_t step, size_t steps) { return 64 * min_size(step, steps / 2); }
static size_t emptied_often(size_t step, size_t steps) { return (void)steps, step % 10 * 64; }

static size_t varying_batches(size_t step, size_t steps) {
    uint64_t seed = step << 32 | steps;
    return 1000 + next_random(&seed) % 1000;
}

static size_t varying_batches_kept_a_while(size_t step, size_t steps) {
    size_t level = 0;
    for (size_t age = 0; age < min_size(step, min_size(steps / 4, 50)); age++) {
        level += varying_batches(step - age, steps);
    }
    return level;
}

static size_t leak_under_noise(size_t step, size_t steps) {
    return varying_batches(step, steps) + 400 * step;
}

static void assert_verdict(size_t (*pattern)(size_t, size_t), size_t fewest_steps, bool leaks) {
    for (size_t steps = fewest_steps; steps < 3000; steps += 1 + steps / 20) {
        /* One is told of every step; the other only before its level changes, as a site is. */
        struct trend eager = {0};
        struct trend lazy = {0};
        for (size_t step = 1; step <= steps; step++) {
            size_t level = pattern(step, steps);
            trend_catch_up(&eager, step, level);
            if (step == steps || pattern(step + 1, steps) != level) {
                trend_catch_up(&lazy, step, level);
            }
        }
        cr_assert(trend_is_leak(&eager) == leaks && trend_is_leak(&lazy) == leaks,
                  "wrong after %zu steps", steps);
        CHECK(memcmp(eager.floors, lazy.floors, (steps >> eager.shift) * sizeof(size_t)) == 0);
    }
}

Test(steps, growth_is_a_leak) {
    assert_verdict(appended, 3, true);
    assert_verdict(every_tenth_step, 40, true);
    assert_verdict(from_halfway, 6, true);
    assert_verdict(leak_under_noise, 33, true);
}

Test(steps, what_levels_off_or_comes_back_down_is_none) {
    assert_verdict(made_in_step_one, 1, false);
    assert_verdict(made_late, 1, false);
    assert_verdict(filled_up, 20, false);
    assert_verdict(emptied_often, 12, false);
    assert_verdict(varying_batches, 8, false);
    assert_verdict(varying_batches_kept_a_while, 20, false);
}

Test(steps, leaks_are_added_up_by_op_and_line_largest_first) {
    take_in("optimizer", "train.py:9", MIB);
    void *cache = NULL;
    for (size_t step = 1; step <= 6; step++) {
        give(take_in("loss", "train.py:5", 1000));
        take_in("loss", "train.py:6", 4);
        for (int layer = 0; layer < 2; layer++) {
            ta_scope *module = user("block");
            ta_scope_label(module, TA_LABEL_MODULE, layer ? "net.1" : "net.0");
            take_in("clone", "model.py:2", 10);
            ta_scope_end(module);
        }
        void *longer = take_in("cat", "model.py:3", 100 * step);
        give(cache);
        cache = longer;
        ta_profile_step(profile);
    }
    const struct device_report *cpu = device(0);
    const struct leak *leaks = cpu->leaks;
    assert_size(cpu->leak_count, 3);
    cr_assert(strcmp(leaks[0].name, "cat") == 0 && leaks[0].growth == 500 &&
              leaks[0].per_unit == 100 && leaks[0].live == 600);
    cr_assert(strcmp(leaks[1].name, "clone") == 0 && leaks[1].per_unit == 20 && !leaks[1].module);
    cr_assert(strcmp(leaks[2].line, "train.py:6") == 0 && leaks[2].per_unit == 4);
}

/* As under record_function(f"step {i}"), which makes each step's buffers a site of their own. */
static void run_numbered(size_t steps, size_t steps_in_a_scope) {
    void *recent[20] = {0};
    for (size_t step = 0; step < steps; step++) {
        char name[32];
        (void)snprintf(name, sizeof name, "round %zu", step / steps_in_a_scope);
        ta_scope *scope = user(name);
        take_in("loss", "train.py:6", 4);
        give(recent[step % COUNT(recent)]);
        recent[step % COUNT(recent)] = take_in("mean", "train.py:7", 100);
        ta_scope_end(scope);
        ta_profile_step(profile);
    }
    const struct device_report *cpu = device(0);
    assert_size(cpu->leak_count, 1);
    cr_assert_str_eq(cpu->leaks[0].name, "loss");
    assert_size(cpu->leaks[0].growth, 4 * (steps - 1));
    assert_size(cpu->leaks[0].live, 4 * steps);
}

Test(steps, a_scope_named_for_each_step_hides_no_leak) { run_numbered(100, 1); }
Test(steps, one_named_for_each_epoch_makes_up_none) { run_numbered(96, 24); }

Test(steps, a_leak_shows_beside_varying_batches_of_the_same_op) {
    void *batch = NULL;
    for (size_t step = 1; step <= 12; step++) {
        ta_scope *scope = user("load");
        give(batch);
        batch = take_in("copy", "", varying_batches(step, 12));
        ta_scope_end(scope);
        scope = user("log");
        take_in("copy", "", 4);
        ta_scope_end(scope);
        ta_profile_step(profile);
    }
    const struct device_report *cpu = device(0);
    cr_assert(cpu->leak_count == 1 && cpu->leaks[0].per_unit == 4);
}
