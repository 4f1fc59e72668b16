#include "tracking/trace/columns.h"

#include <assert.h>

/* ---- Writing ---- */

static NOINLINE void write_piece(struct columns *columns) {
    size_t size = min_size(columns->used, STATE_PIECE_BYTES);
    columns->size += size;
    if (columns->size <= columns->room) {
        output_append(columns->output, &(struct record){.type = RECORD_STATE,
                                                        .fields = {size},
                                                        .text = (const char *)columns->piece});
    }
    columns->used -= size;
    memmove(columns->piece, columns->piece + size, columns->used);
}

static void write_piece_if_full(struct columns *columns) {
    if (UNLIKELY(columns->used >= STATE_PIECE_BYTES)) {
        write_piece(columns);
    }
}

static void put_repeats(struct columns *columns) {
    if (columns->repeats > 0) {
        columns->piece[columns->used++] = 0;
        columns->piece[columns->used++] = (unsigned char)columns->repeats;
        columns->repeats = 0;
    }
}

void columns_put(struct columns *columns, uint64_t value) {
    assert(columns->column < MAX_COLUMNS);
    uint64_t *above = &columns->above[columns->column++];
    uint64_t change = value - *above;
    if (change == 0 && ++columns->repeats < MAX_REPEATS) {
        return;
    }
    *above = value;
    put_repeats(columns);
    if (change != 0) {
        uint64_t zigzag = change << 1 ^ -(change >> 63);
        columns->used =
            (size_t)(put_varint(columns->piece + columns->used, zigzag) - columns->piece);
    }
    write_piece_if_full(columns);
}

static void put_text(struct columns *columns, struct name_key text) {
    columns_put(columns, text.length);
    put_repeats(columns);
    write_piece_if_full(columns);
    for (size_t i = 0; i < text.length; i++) {
        columns->piece[columns->used++] = (unsigned char)text.text[i];
        write_piece_if_full(columns);
    }
}

/* ---- Reading. Nothing in the bytes is trusted. ---- */

static uint64_t get_change(struct columns *columns) {
    uint64_t zigzag = 0;
    if (columns->repeats > 0) {
        columns->repeats--;
    } else if (require(columns, get_varint(&columns->at, columns->end, &zigzag)) && zigzag == 0) {
        unsigned repeats = columns->at < columns->end ? *columns->at++ : 0;
        columns->repeats =
            require(columns, repeats > 0 && repeats <= MAX_REPEATS) ? repeats - 1 : 0;
    }
    return zigzag >> 1 ^ -(zigzag & 1);
}

uint64_t columns_get(struct columns *columns, uint64_t most) {
    assert(columns->column < MAX_COLUMNS);
    uint64_t *above = &columns->above[columns->column++];
    *above += get_change(columns);
    return require(columns, *above <= most) ? *above : 0;
}

static struct name_key get_text(struct columns *columns) {
    size_t length = columns_get(columns, MAX_NAME_BYTES);
    const unsigned char *text = columns->at;
    if (!require(columns, columns->repeats == 0 && length <= (size_t)(columns->end - text) &&
                              !memchr(text, 0, length))) {
        return name_key_of("");
    }
    columns->at += length;
    return name_key_of_bytes(text, length);
}

/* ---- Both ---- */

void columns_text(struct columns *columns, struct name_key *text) {
    if (columns->is_reading) {
        *text = get_text(columns);
    } else {
        put_text(columns, *text);
    }
}

void columns_finish(struct columns *columns) {
    if (columns->is_reading) {
        require(columns, columns->at == columns->end && columns->repeats == 0);
        return;
    }
    put_repeats(columns);
    while (columns->used > 0) {
        write_piece(columns);
    }
}
