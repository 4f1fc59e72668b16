#include "tracking/trace/input.h"

#include "alloc/compiler.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Blocks ---- */

/* A stream gives its next block, whatever the offset. False with errno set. */
static bool read_bytes(const struct input *input, uint64_t offset, size_t size,
                       struct block *block) {
    /* What this read sees must be no older than what the one before it saw. */
    atomic_thread_fence(memory_order_acquire);
    for (block->size = 0; block->size < size;) {
        unsigned char *to = block->bytes + block->size;
        size_t wanted = size - block->size;
        ssize_t got = input->is_stream
                          ? read(input->descriptor, to, wanted)
                          : pread(input->descriptor, to, wanted, (off_t)(offset + block->size));
        if (got == 0) {
            break;
        }
        if (got < 0 && errno != EINTR) {
            return false;
        }
        block->size += got > 0 ? (size_t)got : 0;
    }
    return true;
}

/* Reads a record of `type` that has no text, at this offset in the file. */
static bool peek(const struct input *input, uint64_t offset, enum record_type type,
                 struct record *record) {
    struct block start;
    return read_bytes(input, offset, 3 + 2 * MAX_VARINT_BYTES, &start) &&
           record_decode(record, start.bytes, start.size) > 0 && record->type == type;
}

/* The part that is now in the place that `part` takes, plus one; or 0 if there is none. */
static uint64_t occupant_of(const struct input *input, uint64_t part) {
    struct record record;
    bool is_there =
        peek(input, part_start(input->part_bytes, part % 2) + SEAL_BYTES, RECORD_PART, &record) &&
        record.fields[0] % 2 == part % 2 && record.fields[0] <= MAX_OFFSET / input->part_bytes;
    return is_there ? record.fields[0] + 1 : 0;
}

static uint64_t own_part(const struct input *input) {
    return part_at(input->part_bytes, input->block_offset);
}

static bool has_later_part(const struct input *input) {
    return occupant_of(input, own_part(input) + 1) > own_part(input) + 1;
}

static bool is_overtaken(const struct input *input) {
    uint64_t occupant = occupant_of(input, own_part(input));
    return occupant != own_part(input) + 1 && (occupant > own_part(input) || has_later_part(input));
}

/* A writer clears a part from its start. So if the start is still there after a block has been
 * read, the block was of that part. Otherwise it counts as empty. */
static bool read_block(const struct input *input, uint64_t offset, struct block *block) {
    if (!read_bytes(input, offset_in_file(input->part_bytes, offset), BLOCK_BYTES, block)) {
        return false;
    }
    if (input->part_bytes > 0 && offset > 0) {
        uint64_t part = part_at(input->part_bytes, offset);
        block->size = occupant_of(input, part) == part + 1 ? block->size : 0;
    }
    return true;
}

static bool read_again(const struct input *input, struct block *block) {
    return !input->is_stream && read_block(input, input->block_offset, block);
}

static size_t start_of_records(const struct input *input) {
    return (input->block_offset == 0 ? FILE_HEADER_BYTES : 0) + SEAL_BYTES;
}

/* As it lies in the file. It is 0 if the block is too short to have one. */
static uint64_t seal_of(const struct input *input, const struct block *block) {
    size_t start = start_of_records(input);
    uint64_t seal = 0;
    if (block->size >= start) {
        memcpy(&seal, block->bytes + start - SEAL_BYTES, sizeof seal);
    }
    return seal;
}

static size_t end_of_sealed_records(const struct input *input, uint64_t seal) {
    return start_of_records(input) + (uint32_t)le64toh(seal);
}

/* Takes all the records of a block whose seal proves them right. */
static bool accept_sealed(struct input *input) {
    uint64_t seal = seal_of(input, &input->block);
    size_t start = start_of_records(input);
    size_t end = end_of_sealed_records(input, seal);
    input->checksum.value = input->checksum_before;
    input->is_sealed =
        seal != 0 && end <= input->block.size && end >= input->at &&
        seal == checksum_seal(&input->checksum, input->block.bytes + start, end - start);
    if (input->is_sealed) {
        input->limit = end;
        input->end = INPUT_GOES_ON;
    }
    return input->is_sealed;
}

/* Says why a block that makes no sense is the last: damage, or a writer that was at work on it. */
static void reject_block(struct input *input) {
    const struct block *block = &input->block;
    struct block again;
    bool has_changed =
        read_again(input, &again) &&
        (again.size != block->size || memcmp(again.bytes, block->bytes, block->size) != 0);
    input->end = has_changed ? INPUT_UNFINISHED : INPUT_DAMAGED;
}

static size_t end_of_agreement(const struct block *one, const struct block *other, size_t from) {
    size_t size = min_size(one->size, other->size);
    while (from < size && one->bytes[from] == other->bytes[from]) {
        from++;
    }
    return from;
}

/* Decides how much of the block to trust after `at`. A sealed one is all or nothing, unless it is
 * cut.
 *
 * A read copies its bytes in no fixed order, so it may show a record's type, or the seal, without
 * the bytes that the writer stored before that. A second read has all that was stored before what
 * the first one showed. So a record is whole if both reads agree on it. */
static void judge_block(struct input *input) {
    size_t start = start_of_records(input);
    input->limit = input->at = max_size(input->at, min_size(start, input->block.size));
    if (accept_sealed(input)) {
        return;
    }
    if (input->block.size < start) {
        input->end = input->block.size == start - SEAL_BYTES ? INPUT_UNFINISHED : INPUT_CUT;
        return;
    }
    struct block first = input->block;
    if (!read_again(input, &input->block) || input->block.size < input->at) {
        input->block = first;
    }
    if (accept_sealed(input)) {
        return;
    }
    uint64_t seal = seal_of(input, &input->block);
    size_t end = end_of_sealed_records(input, seal);
    bool is_open = seal == 0 || seal != seal_of(input, &first);
    if (is_open || (end <= BLOCK_BYTES && end > input->block.size)) {
        input->limit = end_of_agreement(&first, &input->block, input->at);
        input->end = is_open ? INPUT_UNFINISHED : INPUT_CUT;
    } else {
        reject_block(input);
    }
}

static void note_failure(struct input *input) {
    input->failure = errno;
    input->limit = input->at;
    input->end = INPUT_UNREADABLE;
}

static void enter_block(struct input *input, uint64_t offset) {
    struct block next;
    if (!read_block(input, offset, &next)) {
        note_failure(input);
        return;
    }
    input->block = next;
    input->block_offset = offset;
    input->checksum_before = is_part_start(input->part_bytes, offset) ? (uint32_t)own_part(input)
                                                                      : input->checksum.value;
    input->at = 0;
    judge_block(input);
}

static void enter_next_block(struct input *input) {
    uint64_t offset = input->block_offset + BLOCK_BYTES;
    if (input->block.size < BLOCK_BYTES || offset >= input->horizon) {
        input->end = INPUT_UNFINISHED;
    } else {
        enter_block(input, offset);
    }
}

/* ---- Bounded traces ---- */

/* Whatever the file has now lies within two parts, so a reader needs to go no further. */
static void look_two_parts_ahead(struct input *input) {
    input->horizon = part_start(input->part_bytes, own_part(input) + 2);
}

bool input_set_limit(struct input *input, const struct record *record) {
    uint64_t blocks = record->fields[0];
    if (input->block_offset != 0 || input->last != start_of_records(input) || blocks == 0 ||
        blocks > MAX_OFFSET / BLOCK_BYTES / 2) {
        return false;
    }
    input->part_bytes = blocks * BLOCK_BYTES;
    input->mark = record->fields[1];
    look_two_parts_ahead(input);
    return true;
}

bool input_find_parts(const struct input *input, uint64_t *older, uint64_t *newer) {
    uint64_t even = occupant_of(input, 0);
    uint64_t odd = occupant_of(input, 1);
    *newer = max_size(even, odd) - 1;
    *older = min_size(even, odd) == *newer && *newer > 0 ? *newer - 1 : *newer;
    return even > 0 || odd > 0;
}

void input_enter_part(struct input *input, uint64_t part) {
    enter_block(input, part_start(input->part_bytes, part));
    look_two_parts_ahead(input);
}

static bool is_same_run(const struct input *input) {
    struct record record;
    return peek(input, FILE_HEADER_BYTES + SEAL_BYTES, RECORD_LIMIT, &record) &&
           record.fields[1] == input->mark;
}

/* ---- Opening ---- */

static ta_error check_header(const struct block *block, const char *path) {
    if (block->size == 0) {
        return ta_set_error(TA_ERROR_BAD_FILE, "%.800s is empty, so it is not a tensalloc trace",
                            path);
    }
    if (memcmp(block->bytes, TRACE_MAGIC, min_size(block->size, MAGIC_BYTES)) != 0) {
        bool gzip = block->size > 1 && block->bytes[0] == 0x1f && block->bytes[1] == 0x8b;
        return ta_set_error(TA_ERROR_BAD_FILE, "%.800s is not a tensalloc trace%s", path,
                            gzip ? "; if it is a compressed one, unpack it first" : "");
    }
    if (block->size < FILE_HEADER_BYTES) {
        return ta_set_error(TA_ERROR_BAD_FILE, "the trace %.800s is cut short inside its header",
                            path);
    }
    uint32_t version = 0;
    memcpy(&version, block->bytes + MAGIC_BYTES, sizeof version);
    version = le32toh(version);
    if (version == 0) {
        return ta_set_error(TA_ERROR_BAD_FILE, "the trace %.800s has a damaged header", path);
    }
    if (version > TRACE_VERSION) {
        return ta_set_error(TA_ERROR_BAD_FILE,
                            "the trace %.800s has format version %u, which is newer than this "
                            "release's %d: upgrade tensalloc",
                            path, version, TRACE_VERSION);
    }
    return TA_OK;
}

ta_error input_open(struct input *input, const char *path) {
    *input = (struct input){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY),
                            .horizon = UINT64_MAX};
    bool is_open = input->descriptor >= 0;
    input->is_stream = is_open && lseek(input->descriptor, 0, SEEK_CUR) < 0;
    ta_error error =
        is_open && read_block(input, 0, &input->block)
            ? check_header(&input->block, path)
            : ta_set_error(TA_ERROR_IO, "cannot read %.800s: %s", path, strerror(errno));
    if (error != TA_OK) {
        input_close(input);
        return error;
    }
    checksum_init(&input->checksum);
    judge_block(input);
    return TA_OK;
}

void input_close(struct input *input) {
    if (input->descriptor >= 0) {
        close(input->descriptor);
        input->descriptor = -1;
    }
}

static bool has_given_records(const struct input *input, const struct block *block) {
    size_t start = start_of_records(input);
    return input->at <= start ||
           (block->size >= input->at &&
            memcmp(block->bytes + start, input->block.bytes + start, input->at - start) == 0);
}

void input_resume(struct input *input, const char *path) {
    /* If a pipe has taken the file's place, this must not wait for its writer. */
    input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct stat status;
    struct block now;
    if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0 ||
        !read_block(input, input->block_offset, &now)) {
        note_failure(input);
        return;
    }
    bool is_bounded = input->part_bytes > 0;
    bool is_same =
        is_bounded ? is_same_run(input) : (uint64_t)status.st_size >= input->block_offset;
    if (!is_same || now.size < input->at || !has_given_records(input, &now)) {
        input->limit = input->at;
        input->end =
            is_bounded && is_same && is_overtaken(input) ? INPUT_OVERTAKEN : INPUT_OVERWRITTEN;
        return;
    }
    input->horizon = (uint64_t)status.st_size;
    if (is_bounded) {
        look_two_parts_ahead(input);
    }
    input->block = now;
    judge_block(input);
}

/* ---- Records ---- */

/* After an unsealed block a writer leaves nothing but the zeros that it has reserved. */
static bool only_zeros_follow(const struct input *input) {
    enum { BLOCKS_CHECKED = 1024 };
    struct block next;
    for (uint64_t i = 1; i <= BLOCKS_CHECKED; i++) {
        if (!read_block(input, input->block_offset + i * BLOCK_BYTES, &next) || next.size == 0) {
            break;
        }
        if (next.bytes[0] != 0 || memcmp(next.bytes, next.bytes + 1, next.size - 1) != 0) {
            return false;
        }
    }
    return true;
}

/* Whether a writer could have left the file so, given that no whole record lies at `at`. */
static bool ends_plausibly(const struct input *input) {
    if (input->is_sealed) {
        return input->at == input->limit;
    }
    bool is_garbled = input->limit == BLOCK_BYTES && input->at < BLOCK_BYTES &&
                      input->block.bytes[input->at] != RECORD_NONE;
    /* What follows in a bounded trace may be left from an earlier part. */
    return !is_garbled &&
           (input->part_bytes > 0 ? !has_later_part(input) : only_zeros_follow(input));
}

bool input_next(struct input *input, struct record *record) {
    while (input->at == input->limit && input->end == INPUT_GOES_ON) {
        enter_next_block(input);
    }
    size_t taken = record_decode(record, input->block.bytes + input->at, input->limit - input->at);
    input->last = input->at;
    input->at += taken;
    bool may_be_damage = input->end == INPUT_GOES_ON || input->end == INPUT_UNFINISHED;
    if (taken == 0 && may_be_damage && !ends_plausibly(input)) {
        reject_block(input);
    }
    if (taken == 0 && input->part_bytes > 0 && input->end < INPUT_UNREADABLE &&
        is_overtaken(input)) {
        input->end = INPUT_OVERTAKEN;
    }
    return taken > 0;
}
