#include "alloc/os/listed_lock.h"

#include <pthread.h>

static struct lock list_lock;
static struct listed_lock *first;

void listed_lock_init(struct listed_lock *self, void (*in_child)(void *owner), void *owner) {
    lock_acquire(&list_lock);
    *self =
        (struct listed_lock){.in_child = in_child, .owner = owner, .next = first, .link = &first};
    if (first) {
        first->link = &self->next;
    }
    first = self;
    lock_release(&list_lock);
}

void listed_lock_destroy(struct listed_lock *self) {
    lock_acquire(&list_lock);
    *self->link = self->next;
    if (self->next) {
        self->next->link = self->link;
    }
    lock_release(&list_lock);
}

static void before_fork(void) {
    lock_acquire(&list_lock);
    for (struct listed_lock *each = first; each; each = each->next) {
        lock_acquire(&each->lock);
    }
}

static void after_fork(void) {
    for (struct listed_lock *each = first; each; each = each->next) {
        lock_release(&each->lock);
    }
    lock_release(&list_lock);
}

static void after_fork_in_child(void) {
    for (struct listed_lock *each = first; each; each = each->next) {
        if (each->in_child) {
            each->in_child(each->owner);
        }
    }
    after_fork();
}

AT_LOAD(FORK_ORDER_SOLITARY) static void register_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}
