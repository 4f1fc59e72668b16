/* Finds and replaces a virtual method in a C++ library that exports no symbols.
 *
 * The Itanium C++ ABI puts two words before each vtable: the offset to the start of the object,
 * and the address of the class's type_info, which has its name and its bases. Both vtables and
 * type_infos are in the segment that the loader makes read-only after relocation. */
#include "onnxruntime.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BASE_IS_VIRTUAL = 1, BASE_OFFSET_SHIFT = 8 };

struct type_info {
    const void *kind; /* its own vtable, which says what follows the name */
    const char *name;
    union {
        const struct type_info *only_base;
        struct {
            unsigned flags;
            unsigned base_count;
        };
    };
    struct {
        const struct type_info *type;
        long offset_and_flags;
    } bases[];
};

struct range {
    uintptr_t start;
    uintptr_t end;
};

struct library {
    uintptr_t address; /* any inside it */
    struct range code;
    struct range relocated;
    const void *no_base_kind;
    const void *one_base_kind;
    const void *many_bases_kind;
};

static bool contains(struct range range, const void *ptr, size_t size) {
    uintptr_t address = (uintptr_t)ptr;
    return address >= range.start && address < range.end && size <= range.end - address;
}

static int find_segments(struct dl_phdr_info *object, size_t size, void *argument) {
    (void)size;
    struct library *library = argument;
    struct range code = {0}, relocated = {0};
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        struct range range = {start, start + segment->p_memsz};
        if (segment->p_type == PT_GNU_RELRO) {
            relocated = range;
        } else if (segment->p_type == PT_LOAD && contains(range, (void *)library->address, 1)) {
            code = range;
        }
    }
    if (code.end) {
        library->code = code;
        library->relocated = relocated;
    }
    return code.end != 0;
}

static const void *vtable_named(void *cxx_library, const char *symbol) {
    void **start = dlsym(cxx_library, symbol);
    return start ? start + 2 : NULL;
}

static bool find_library(struct library *library) {
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    if (!cxx) {
        return false;
    }
    library->no_base_kind = vtable_named(cxx, "_ZTVN10__cxxabiv117__class_type_infoE");
    library->one_base_kind = vtable_named(cxx, "_ZTVN10__cxxabiv120__si_class_type_infoE");
    library->many_bases_kind = vtable_named(cxx, "_ZTVN10__cxxabiv121__vmi_class_type_infoE");
    dlclose(cxx);
    return library->no_base_kind && library->one_base_kind && library->many_bases_kind &&
           dl_iterate_phdr(find_segments, library) && library->relocated.end;
}

/* Whether an object of `type` contains the class `base` at `offset`. `base` must have no bases of
 * its own. The scan passes arbitrary words as `type`, and all but a type_info give false. */
static bool has_base_at(const struct library *library, const struct type_info *type,
                        const char *base, intptr_t offset) {
    if (!contains(library->relocated, type, offsetof(struct type_info, only_base)) ||
        (uintptr_t)type % sizeof(void *) != 0) {
        return false;
    }
    if (type->kind == library->no_base_kind) {
        return offset == 0 && strcmp(type->name, base) == 0;
    }
    if (type->kind == library->one_base_kind) {
        return has_base_at(library, type->only_base, base, offset);
    }
    for (unsigned i = 0; type->kind == library->many_bases_kind && i < type->base_count; i++) {
        long place = type->bases[i].offset_and_flags;
        if (!(place & BASE_IS_VIRTUAL) && has_base_at(library, type->bases[i].type, base,
                                                      offset - (place >> BASE_OFFSET_SHIFT))) {
            return true;
        }
    }
    return false;
}

/* Counts the overrides, and stores them if `methods` is not NULL. */
static size_t scan(const struct library *library, const char *base, size_t slot,
                   struct virtual_method *methods) {
    size_t count = 0;
    bool is_pure = false;
    uintptr_t first = (library->relocated.start + sizeof(void *) - 1) & -sizeof(void *);
    for (void **vtable = (void **)first + 2;
         contains(library->relocated, vtable, (slot + 2) * sizeof *vtable); vtable++) {
        intptr_t offset_to_start = (intptr_t)vtable[-2];
        const struct type_info *type = vtable[-1];
        if (offset_to_start > 0 || offset_to_start < -INT32_MAX ||
            !has_base_at(library, type, base, -offset_to_start)) {
            continue;
        }
        /* The slot of a pure method points outside the library's code, at __cxa_pure_virtual. Words
         * inside a type_info can look like the two before a vtable, so both branches also require
         * another slot to point at the library's code. */
        bool is_code = contains(library->code, vtable[slot], 1);
        if (type->kind == library->no_base_kind) {
            is_pure = is_pure || (!is_code && contains(library->code, vtable[slot + 1], 1));
        } else if (is_code && contains(library->code, vtable[0], 1)) {
            if (methods) {
                methods[count] = (struct virtual_method){vtable, vtable[slot]};
            }
            count++;
        }
    }
    return is_pure ? count : 0;
}

bool find_overrides(struct overrides *found, const void *address, const char *base, size_t slot) {
    struct library library = {.address = (uintptr_t)address};
    size_t count = find_library(&library) ? scan(&library, base, slot, NULL) : 0;
    struct virtual_method *methods = count ? calloc(count, sizeof *methods) : NULL;
    if (!methods) {
        return false;
    }
    scan(&library, base, slot, methods);
    /* The loader rounds both ends down, and so leaves a last, partial page writable. */
    uintptr_t page_mask = -(uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t start = library.relocated.start & page_mask, end = library.relocated.end & page_mask;
    *found = (struct overrides){methods, count, slot, (char *)start, end - start};
    return true;
}

bool redirect_overrides(const struct overrides *overrides, void *replacement) {
    if (mprotect(overrides->pages, overrides->pages_size, PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    for (size_t i = 0; i < overrides->count; i++) {
        const struct virtual_method *method = &overrides->methods[i];
        __atomic_store_n(&method->vtable[overrides->slot],
                         replacement ? replacement : method->function, __ATOMIC_RELEASE);
    }
    mprotect(overrides->pages, overrides->pages_size, PROT_READ);
    return true;
}

void *original_override(const struct overrides *overrides, void **vtable) {
    size_t low = 0, high = overrides->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (overrides->methods[middle].vtable <= vtable) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return overrides->methods[low].function;
}
