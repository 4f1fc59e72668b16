#include "alloc/pool/tags.h"

#include "alloc/pool/slab.h"

unsigned tags_take_owner(struct pool *pool) {
    for (unsigned owner = 1; owner <= TAG_OWNERS; owner++) {
        if (!(atomic_fetch_or(&pool->tag_owners, 1U << owner) & 1U << owner)) {
            return owner;
        }
    }
    return 0;
}

static bool clear_tag(void *pool, void *ptr, size_t size) {
    (void)size;
    return tags_set(pool, ptr, 0);
}

void tags_clear_all(struct pool *pool, unsigned owner) { tags_visit(pool, owner, clear_tag, pool); }

void tags_give_up_owner(struct pool *pool, unsigned owner) {
    atomic_fetch_and(&pool->tag_owners, ~(1U << owner));
}

static bool visit_span(struct pool *pool, const struct span *span, unsigned owner,
                       tag_visitor visit, void *context) {
    unsigned size_class = page_map_class(&pool->map, span->start);
    bool is_slab = is_slab_class(size_class);
    for (size_t i = 0; i < (is_slab ? span->slot_count : 1U); i++) {
        char *ptr = span->start + (is_slab ? i * class_size(size_class) : 0);
        size_t size = tags_read(pool, ptr, size_class, owner, false);
        if (size > 0 && !visit(context, ptr, size)) {
            return false;
        }
    }
    return true;
}

bool tags_visit(struct pool *pool, unsigned owner, tag_visitor visit, void *context) {
    bool going = true;
    lock_acquire(&pool->heap.lock);
    for (struct region *region = pool->heap.regions.first; region; region = region->next) {
        for (const struct span *span = region->fence.after; going && span != &region->fence;
             span = span->after) {
            going = span->state != SPAN_USED || visit_span(pool, span, owner, visit, context);
        }
    }
    lock_release(&pool->heap.lock);
    return going;
}

bool tags_make(struct pool *pool, const void *slot) {
    lock_acquire(&pool->heap.lock);
    bool made = slab_add_tags(&pool->heap, page_map_slab(&pool->map, slot));
    lock_release(&pool->heap.lock);
    return made;
}
