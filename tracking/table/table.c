/* The table with every list, device by device. */
#include "tracking/table/table.h"

enum { DEFAULT_ROWS = 20 };

static void write_device(struct table *table, const struct device_report *device, size_t rows) {
    table_fit_names(table, device, rows);
    write_failure(table, device, rows);
    write_roles(table, device, rows);
    write_largest(table, device, rows);
    write_leaks(table, device, rows);
    write_advice(table, device, rows);
    write_holders(table, device, rows);
    write_blocks_and_sources(table, device, rows);
    write_ops(table, device, rows);
    write_steps(table, device, rows);
}

char *report_table(const struct report *report, size_t rows, size_t width, ta_label group_by) {
    struct table table = table_new(report, width, group_by);
    report_write_opening(&table.out, report, table.width);
    for (const struct device_report *device = NULL; (device = next_device(report, device));) {
        begin_section(&table);
        write_peak(&table, device);
        write_device(&table, device, rows ? rows : DEFAULT_ROWS);
    }
    if (!main_device(report)) {
        begin_section(&table);
        text_printf(&table.out, "No allocations were seen.\n");
    } else if (report->coverage.count > 0) {
        write_coverage(&table);
    }
    write_ending(&table);
    return text_finish(&table.out);
}
