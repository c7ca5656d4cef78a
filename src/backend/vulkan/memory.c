#include "backend/vulkan/memory.h"

#include "base/alloc.h"
#include "base/strings.h"

#define REMEDY_MEMORY \
    "put fewer layers on it (-ngl), use a smaller context (-c) or model, or close other programs"

/* A block that stands in for part of a buffer. */
typedef struct {
    size_t offset, size;
    bool is_mirror;
    memory_block block;
} side_block;

typedef struct {
    device_buffer base;
    memory_block *blocks;
    size_t block_count;
    side_block *sides;
    size_t side_count, side_capacity;
} vulkan_buffer;

/* Blocks */

/* How well a type of memory suits a use; zero if it does not. */
static int merit(const vulkan_device *vk, uint32_t type, block_use use) {
    const VkPhysicalDeviceMemoryProperties *memory = &vk->physical.memory;
    VkMemoryPropertyFlags flags = memory->memoryTypes[type].propertyFlags;
    VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    bool local = flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, maps = (flags & mappable) == mappable;
    bool cached = flags & VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
    if (flags >= VK_MEMORY_PROPERTY_LAZILY_ALLOCATED_BIT) return 0; /* types for special needs */
    if (use == FOR_HOST) return maps ? 1 + 2 * cached + !local : 0;
    if (vk->policy.shares_memory) return 1 + !cached + 2 * local + 4 * maps;
    /* A discrete device could use the host's memory too, but silently at a tenth of the speed. */
    return local ? 1 + !maps : 0;
}

/* Drivers grant more than a heap's budget and then swap, so the budget is checked first. */
static VkResult take_memory(vulkan_device *vk, VkMemoryRequirements needs, block_use use,
                            memory_block *block, uint32_t *type, uint64_t *most_free) {
    const VkPhysicalDeviceMemoryProperties *memory = &vk->physical.memory;
    uint64_t free_bytes[VK_MAX_MEMORY_HEAPS] = {0};
    physical_free_heaps(&vk->driver, &vk->physical, vk->heap_bytes, free_bytes);
    for (;;) {
        int best = 0;
        for (uint32_t i = 0; i < memory->memoryTypeCount; i++)
            if (needs.memoryTypeBits >> i & 1 && merit(vk, i, use) > best)
                best = merit(vk, *type = i, use);
        if (!best) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
        needs.memoryTypeBits &= ~(1u << *type);
        block->heap = memory->memoryTypes[*type].heapIndex;
        *most_free = MAX(*most_free, free_bytes[block->heap]);
        if (needs.size > free_bytes[block->heap]) continue;
        VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                                     *type};
        VkDeviceMemory taken;
        VkResult result = vk->AllocateMemory(vk->handle, &info, NULL, &taken);
        if (result == VK_SUCCESS) block->memory = taken;
        if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY && result != VK_ERROR_OUT_OF_HOST_MEMORY)
            return result;
    }
}

static keel_status fill_block(vulkan_device *vk, block_use use, memory_block *block,
                              keel_error *err) {
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = block->size,
                               .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    TRY(VULKAN_CREATE(vk, CreateBuffer, &info, &block->buffer, "create a buffer", err));
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(vk->handle, block->buffer, &needs);
    uint32_t type = 0;
    uint64_t most_free = 0;
    VkResult result = take_memory(vk, needs, use, block, &type, &most_free);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        return FAIL(err, KEEL_ERROR_MEMORY, REMEDY_MEMORY,
                    "%s is out of memory: a block of %s was refused, with %s free",
                    vk->base.info.name, format_size(block->size).text, format_size(most_free).text);
    TRY(vulkan_check(vk, result, "allocate memory", err));
    vk->heap_bytes[block->heap] += block->size;
    TRY(vulkan_check(vk, vk->BindBufferMemory(vk->handle, block->buffer, block->memory, 0),
                     "bind memory", err));
    VkMemoryPropertyFlags flags = vk->physical.memory.memoryTypes[type].propertyFlags;
    if (use == FOR_DEVICE &&
        !(vk->policy.shares_memory && flags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        return KEEL_OK;
    void *mapped = NULL;
    result = vk->MapMemory(vk->handle, block->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    block->mapped = mapped;
    return vulkan_check(vk, result, "map memory", err);
}

keel_status block_allocate(vulkan_device *vk, size_t size, block_use use, memory_block *block,
                           keel_error *err) {
    *block = (memory_block){.size = round_up(MAX(size, 1), MEMORY_ALIGNMENT)};
    TRY(vulkan_check_alive(vk, err));
    keel_status status = fill_block(vk, use, block, err);
    if (status != KEEL_OK) block_free(vk, block);
    return status;
}

void block_free(vulkan_device *vk, memory_block *block) {
    if (vk->hung) return;
    if (block->memory) vk->heap_bytes[block->heap] -= block->size;
    vk->DestroyBuffer(vk->handle, block->buffer, NULL);
    vk->FreeMemory(vk->handle, block->memory, NULL);
    *block = (memory_block){0};
}

region region_of(const memory_block *block) {
    return (region){block->buffer, block->mapped, 0, block->size};
}

region region_part(region whole, size_t offset, size_t size) {
    return (region){whole.buffer, whole.mapped ? whole.mapped + offset : NULL,
                    whole.offset + offset, size};
}

/* Transfers */

/* Copies, or fills with zeros if `from` has no buffer, and waits. */
static keel_status transfer(vulkan_device *vk, region from, region to, keel_error *err) {
    TRY(queue_wait(vk, err));
    TRY(commands_begin(vk, vk->transfer, err));
    commands_order_all(vk, vk->transfer);
    if (from.buffer)
        vk->CmdCopyBuffer(vk->transfer, from.buffer, to.buffer, 1,
                          &(VkBufferCopy){from.offset, to.offset, to.size});
    else
        vk->CmdFillBuffer(vk->transfer, to.buffer, to.offset, to.size, 0);
    commands_order_all(vk, vk->transfer);
    TRY(commands_end(vk, vk->transfer, err));
    TRY(queue_submit(vk, &vk->transfer, &(uint32_t){1}, 1, err));
    return queue_wait(vk, err);
}

static keel_status allocate_zeros(vulkan_device *vk, size_t size, block_use use,
                                  memory_block *block, keel_error *err) {
    TRY(block_allocate(vk, size, use, block, err));
    if (block->mapped) memset(block->mapped, 0, block->size);
    keel_status status = block->mapped ? KEEL_OK : transfer(vk, (region){0}, region_of(block), err);
    if (status != KEEL_OK) block_free(vk, block);
    return status;
}

static keel_status reserve_staging(vulkan_device *vk, keel_error *err) {
    if (!vk->staging.buffer)
        TRY(block_allocate(vk, vk->policy.staging_bytes, FOR_HOST, &vk->staging, err));
    return vk->staging.mapped ? KEEL_OK
                              : FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER,
                                     "%s gave no address for mapped memory", vk->base.info.name);
}

keel_status upload_begin(vulkan_device *vk, region to, uint8_t **address, size_t *window,
                         keel_error *err) {
    TRY(queue_wait(vk, err));
    if (!to.mapped) TRY(reserve_staging(vk, err));
    *address = to.mapped ? to.mapped : vk->staging.mapped;
    *window = to.mapped ? to.size : MIN(to.size, vk->staging.size);
    return KEEL_OK;
}

keel_status upload_end(vulkan_device *vk, region to, keel_error *err) {
    return to.mapped ? KEEL_OK : transfer(vk, region_of(&vk->staging), to, err);
}

/* Buffers */

keel_status vulkan_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(vulkan_check_alive(vk, err));
    if (size > dev->info.total_bytes)
        return FAIL(err, KEEL_ERROR_MEMORY, REMEDY_MEMORY,
                    "cannot allocate %s on %s, which has %s in all", format_size(size).text,
                    dev->info.name, format_size(dev->info.total_bytes).text);
    size_t most = vk->policy.block_bytes, count = ceil_div(size, most);
    vulkan_buffer *made = NEW(vulkan_buffer);
    if (!made) return FAIL_MEMORY(err, "a buffer's blocks");
    *made = (vulkan_buffer){.base.size = size, .blocks = NEW_ARRAY(memory_block, count)};
    keel_status status = made->blocks ? KEEL_OK : FAIL_MEMORY(err, "a buffer's blocks");
    for (size_t i = 0; i < count && status == KEEL_OK; i++, made->block_count++)
        status = allocate_zeros(vk, MIN(most, size - i * most), FOR_DEVICE, &made->blocks[i], err);
    if (status == KEEL_OK) {
        *buffer = &made->base;
        return KEEL_OK;
    }
    if (status == KEEL_ERROR_MEMORY)
        error_prefix(err, "cannot allocate %s", format_size(size).text);
    vulkan_release(dev, &made->base);
    return status;
}

void vulkan_release(device *dev, device_buffer *buffer) {
    vulkan_device *vk = (vulkan_device *)dev;
    vulkan_buffer *own = (vulkan_buffer *)buffer;
    if (!own) return;
    queue_wait(vk, &(keel_error){0});
    for (size_t i = 0; i < own->block_count; i++) block_free(vk, &own->blocks[i]);
    for (size_t i = 0; i < own->side_count; i++) block_free(vk, &own->sides[i].block);
    mem_free(own->blocks);
    mem_free(own->sides);
    mem_free(own);
}

size_t memory_room_at(const vulkan_device *vk, size_t offset) {
    return vk->policy.block_bytes - offset % vk->policy.block_bytes;
}

/* As much of `memory` as its first block holds. */
static region in_blocks(const vulkan_device *vk, device_memory memory) {
    const vulkan_buffer *own = (vulkan_buffer *)memory.buffer;
    size_t most = vk->policy.block_bytes;
    return region_part(region_of(&own->blocks[memory.offset / most]), memory.offset % most,
                       MIN(memory.size, memory_room_at(vk, memory.offset)));
}

/* Temporaries overlap, so only one that starts at the same place may share a value's block. The
 * host reaches only values that overlap nothing, and may ask for `any_part`. */
static bool find_side(device_memory memory, bool is_mirror, bool any_part, region *found) {
    const vulkan_buffer *own = (vulkan_buffer *)memory.buffer;
    for (size_t i = 0; i < own->side_count; i++) {
        const side_block *side = &own->sides[i];
        if (side->is_mirror != is_mirror || memory.offset < side->offset ||
            memory.offset + memory.size > side->offset + side->size ||
            (!any_part && memory.offset != side->offset))
            continue;
        *found = region_part(region_of(&side->block), memory.offset - side->offset, memory.size);
        return true;
    }
    return false;
}

static keel_status add_side(vulkan_device *vk, device_memory memory, bool is_mirror, region *made,
                            keel_error *err) {
    vulkan_buffer *own = (vulkan_buffer *)memory.buffer;
    if (memory.size > vk->policy.block_bytes)
        return FAIL(err, KEEL_ERROR_LIMIT, "use a smaller context (-c) or batch (-ub)",
                    "one value takes %s, and %s allows %s in one allocation",
                    format_size(memory.size).text, vk->base.info.name,
                    format_size(vk->policy.block_bytes).text);
    if (!RESERVE(own->sides, own->side_capacity, own->side_count + 1))
        return FAIL_MEMORY(err, "a buffer's blocks");
    side_block *side = &own->sides[own->side_count];
    *side = (side_block){.offset = memory.offset, .size = memory.size, .is_mirror = is_mirror};
    TRY(allocate_zeros(vk, memory.size, is_mirror ? FOR_HOST : FOR_DEVICE, &side->block, err));
    own->side_count++;
    *made = region_part(region_of(&side->block), 0, memory.size);
    return KEEL_OK;
}

keel_status memory_locate(vulkan_device *vk, device_memory memory, region *found, keel_error *err) {
    *found = memory.size ? in_blocks(vk, memory) : (region){0};
    if (found->size == memory.size || find_side(memory, false, false, found)) return KEEL_OK;
    return add_side(vk, memory, false, found, err);
}

keel_status memory_mirror(vulkan_device *vk, device_memory memory, bool is_input, region *mirror,
                          keel_error *err) {
    if (find_side(memory, true, false, mirror)) return KEEL_OK;
    region home;
    TRY(memory_locate(vk, memory, &home, err));
    TRY(add_side(vk, memory, true, mirror, err));
    return is_input ? transfer(vk, home, *mirror, err) : KEEL_OK;
}

/* The start of `memory`, where the host should write or read it. */
static region for_host(const vulkan_device *vk, device_memory memory) {
    region found;
    if (find_side(memory, true, true, &found) || find_side(memory, false, true, &found))
        return found;
    return in_blocks(vk, memory);
}

keel_status vulkan_write(device *dev, const void *from, device_memory to, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    for (const uint8_t *next = from; to.size;) {
        region part = for_host(vk, to);
        uint8_t *address;
        TRY(upload_begin(vk, part, &address, &part.size, err));
        memcpy(address, next, part.size);
        TRY(upload_end(vk, part, err));
        next += part.size, to.offset += part.size, to.size -= part.size;
    }
    return vulkan_check_alive(vk, err);
}

keel_status vulkan_read(device *dev, device_memory from, void *to, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(queue_wait(vk, err));
    for (uint8_t *next = to; from.size;) {
        region part = for_host(vk, from);
        if (!part.mapped) {
            TRY(reserve_staging(vk, err));
            region staged = region_of(&vk->staging);
            staged.size = MIN(part.size, staged.size);
            TRY(transfer(vk, part, staged, err));
            part = staged;
        }
        memcpy(next, part.mapped, part.size);
        next += part.size, from.offset += part.size, from.size -= part.size;
    }
    return KEEL_OK;
}
