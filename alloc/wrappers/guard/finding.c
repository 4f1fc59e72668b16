#include "alloc/wrappers/guard/finding.h"

#include "alloc/hooks.h"

#include <stdio.h>
#include <string.h>

static bool continues_a_character(char byte) { return ((unsigned char)byte & 0xc0U) == 0x80U; }

size_t name_running_op(char name[OP_NAME_SIZE]) {
    /* One byte more than fits, to see whether the cut falls inside a character. */
    char whole[OP_NAME_SIZE + 1];
    size_t step = hook_describe_op(whole, sizeof whole);
    size_t length = strnlen(whole, OP_NAME_SIZE - 1);
    while (length > 0 && continues_a_character(whole[length])) {
        length--;
    }
    for (size_t i = 0; i < length; i++) {
        bool is_control = (unsigned char)whole[i] < ' ' || whole[i] == '\x7f';
        name[i] = (char)(is_control ? '?' : whole[i]);
    }
    name[length] = '\0';
    return step;
}

/* The part of the message that comes before the buffer. */
static void describe_misuse(struct damage damage, char *text, size_t size) {
    switch (damage.kind) {
    case TA_FAULT_OVERRUN:
    case TA_FAULT_UNDERRUN:
    case TA_FAULT_WRITE_AFTER_FREE:
        (void)snprintf(text, size, "%s: a write to offsets %td to %td of",
                       damage.kind == TA_FAULT_OVERRUN    ? "overrun"
                       : damage.kind == TA_FAULT_UNDERRUN ? "underrun"
                                                          : "write after free",
                       damage.first, damage.last);
        break;
    case TA_FAULT_DOUBLE_FREE:
        (void)snprintf(text, size, "double free: a second free of");
        break;
    case TA_FAULT_FOREIGN_FREE:
        if (damage.first == 0) {
            (void)snprintf(text, size, "foreign free: another allocator was asked to free");
        } else {
            (void)snprintf(text, size, "foreign free: a free at offset %td of", damage.first);
        }
        break;
    case TA_FAULT_LEAK:
        (void)snprintf(text, size, "leak: nothing has freed");
        break;
    }
}

static void describe_block(const struct finding *finding, char text[FINDING_TEXT_SIZE]) {
    const struct block *block = &finding->block;
    char misuse[96] = "";
    describe_misuse(finding->damage, misuse, sizeof misuse);
    char step[40] = "";
    if (block->step > 0) {
        (void)snprintf(step, sizeof step, " in step %zu", block->step);
    }
    const char *allocated = block->allocated_in[0] ? ", allocated by "
                            : block->step > 0      ? ", allocated outside any op"
                                                   : "";
    (void)snprintf(text, FINDING_TEXT_SIZE, "%s the %zu-byte buffer at %p%s%s%s%s%s", misuse,
                   block->size, (void *)block->ptr, allocated, block->allocated_in, step,
                   block->freed_in[0] ? ", freed in " : "", block->freed_in);
}

ta_fault finding_describe(const struct finding *finding, char text[FINDING_TEXT_SIZE]) {
    const struct block *block = &finding->block;
    if (block->size > 0) {
        describe_block(finding, text);
    } else {
        (void)snprintf(text, FINDING_TEXT_SIZE,
                       "foreign free: %p is not a live buffer, nor one freed lately",
                       (void *)block->ptr);
    }
    return (ta_fault){.struct_size = sizeof(ta_fault),
                      .kind = finding->damage.kind,
                      .ptr = block->ptr,
                      .size = block->size,
                      .offset = finding->damage.first,
                      .op = block->allocated_in,
                      .step = block->step,
                      .message = text};
}
