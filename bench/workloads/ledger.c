#include "workloads/ledger.h"

#include "worker/meter.h"

enum { MAX_BUFFERS = 1 << 18 };

ledger ledger_open(const heap *subject) {
    ledger book = {.subject = subject, .buffers = scratch_array(MAX_BUFFERS, sizeof(ledger_entry))};
    rss_start();
    book.start = now();
    return book;
}

static void add_live(ledger *book, void *address, size_t size) {
    touch_pages(address, size);
    book->live += size;
    book->peak_live = book->live > book->peak_live ? book->live : book->peak_live;
}

ledger_entry *ledger_take(ledger *book, size_t size) {
    if (book->count == MAX_BUFFERS) {
        job_fail(STATUS_SKIPPED, "the case needs more than %d buffers", MAX_BUFFERS);
    }
    ledger_entry *taken = &book->buffers[book->count++];
    *taken = (ledger_entry){heap_alloc(book->subject, size), size};
    add_live(book, taken->address, size);
    return taken;
}

void ledger_drop(ledger *book, ledger_entry *taken) {
    heap_free(book->subject, taken->address);
    taken->address = NULL;
    book->live -= taken->size;
}

void ledger_grow(ledger *book, ledger_entry *grown, size_t bytes) {
    grown->address = heap_realloc(book->subject, grown->address, grown->size + bytes);
    add_live(book, (char *)grown->address + grown->size, bytes);
    grown->size += bytes;
}

void ledger_report_peak(const ledger *book, double *values) {
    values[1] = nanoseconds_since(book->start);
    values[0] = rss_peak() / (double)book->peak_live;
}
