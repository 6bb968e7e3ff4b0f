// The part of the HSA runtime that needs a GPU, for preloading under AMD's own libamdhip64.
// Code objects go to the real runtime's loader. Each queue is a thread, which hands its kernels to `dispatch`.
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

#define OK HSA_STATUS_SUCCESS
#define PUT(key, type, ...) case key: { type put = __VA_ARGS__; memcpy(value, &put, sizeof put); return OK; }
#define TEXT(key, text) case key: strcpy((char *)value, text); return OK;
enum : uint64_t { CPU = 1, GPU, HOST_POOL, KERNARG_POOL, GPU_POOL };

extern "C" {
// The test sets these. The loader's functions are not exported, so it finds them in the library's symbol table.
const char *isa_name;
void (*dispatch)(const hsa_kernel_dispatch_packet_t *);
void (*allocated)(void *, size_t), (*freed)(void *), (*loaded)(void *, const char *);
void *(*create_loader)(void *context);
void *(*create_executable)(void *loader, hsa_profile_t, const char *, hsa_default_float_rounding_mode_t);
hsa_status_t (*load_code_object)(void *, hsa_agent_t, hsa_code_object_t, const char *, const std::string &, void *);
hsa_status_t (*freeze)(void *, const char *);
void *(*find_symbol)(void *, const char *, const hsa_agent_t *);
bool (*describe_kernel)(void *, unsigned, void *);
}

// What the loader asks of the machine, in the order of its own interface.
struct LoaderContext {
  virtual ~LoaderContext() {}
  virtual hsa_isa_t IsaFromName(const char *name) { return {!strcmp(name, isa_name) ? 1u : 2u}; }
  virtual bool IsaSupported(hsa_agent_t, hsa_isa_t isa) { return isa.handle == 1; }
  virtual bool IsaSupportedInVersion(hsa_agent_t, hsa_isa_t isa, unsigned) { return isa.handle == 1; }
  virtual void *Allocate(int, hsa_agent_t, size_t size, size_t, bool) { return memset(valloc(size), 0, size); }
  virtual bool Copy(int, hsa_agent_t, char *to, size_t at, void *from, size_t size) { return memcpy(to + at, from, size); }
  virtual void Free(int, hsa_agent_t, void *segment, size_t) { free(segment); }
  virtual void *Address(int, hsa_agent_t, char *segment, size_t at) { return segment + at; }
  virtual void *HostAddress(int, hsa_agent_t, char *segment, size_t at) { return segment + at; }
  virtual bool Freeze(int, hsa_agent_t, void *, size_t) { return true; }
  virtual bool HasImages() { return false; }
};

struct Queue {
  hsa_queue_t queue;
  std::atomic<uint64_t> read, write;
  std::atomic<bool> destroyed;
};

static std::atomic<int64_t> &value_of(hsa_signal_t signal) {
  return *(std::atomic<int64_t> *)&((amd_signal_t *)signal.handle)->value;
}

static int64_t await(hsa_signal_t signal, hsa_signal_condition_t condition, int64_t other, bool once = false) {
  for (;; usleep(100)) {
    int64_t value = value_of(signal);
    bool holds[] = {value == other, value != other, value < other, value >= other};
    if (holds[condition] || once) return value;
  }
}

static void serve(Queue *queue) {
  while (!queue->destroyed) {
    auto packet = (hsa_kernel_dispatch_packet_t *)queue->queue.base_address + queue->read % queue->queue.size;
    if (value_of(queue->queue.doorbell_signal) < (int64_t)queue->read) { usleep(100); continue; }
    int kind = packet->header & 0xFF;
    if (kind == HSA_PACKET_TYPE_KERNEL_DISPATCH) dispatch(packet);
    if (kind == HSA_PACKET_TYPE_BARRIER_AND)
      for (hsa_signal_t signal : ((hsa_barrier_and_packet_t *)packet)->dep_signal)
        if (signal.handle) await(signal, HSA_SIGNAL_CONDITION_EQ, 0);
    if (auto barrier = (hsa_amd_barrier_value_packet_t *)packet; kind == HSA_PACKET_TYPE_VENDOR_SPECIFIC && barrier->signal.handle)
      await(barrier->signal, (hsa_signal_condition_t)barrier->cond, barrier->value);
    hsa_signal_t done = packet->completion_signal;
    packet->header = HSA_PACKET_TYPE_INVALID;
    queue->read++;
    if (done.handle) value_of(done)--;
  }
}

static hsa_status_t host_address(const void *address, const void **host) { *host = address; return OK; }

extern "C" {
hsa_status_t hsa_init() { return OK; }
hsa_status_t hsa_shut_down() { return OK; }
hsa_status_t hsa_system_get_info(hsa_system_info_t key, void *value) {
  switch (key) { PUT(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, uint64_t, 1000000000) default: return OK; }
}
hsa_status_t hsa_system_get_major_extension_table(uint16_t, uint16_t, size_t, void *table) {
  ((hsa_ven_amd_loader_1_00_pfn_t *)table)->hsa_ven_amd_loader_query_host_address = host_address;
  return OK;
}
hsa_status_t hsa_system_extension_supported(uint16_t, uint16_t, uint16_t, bool *is) { *is = false; return OK; }
hsa_status_t hsa_agent_extension_supported(uint16_t, hsa_agent_t, uint16_t, uint16_t, bool *is) { *is = false; return OK; }
hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
  visit({CPU}, data);
  return visit({GPU}, data);
}
hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void *), void *data) {
  return visit({1}, data);
}
hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t key, void *value) {
  switch (key) { PUT(HSA_ISA_INFO_NAME_LENGTH, uint32_t, strlen(isa_name) + 1) TEXT(HSA_ISA_INFO_NAME, isa_name) default: return OK; }
}
hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t key, void *value) {
  using Three = uint16_t[3];
  using Four = uint32_t[4];
  switch ((int)key) {
    PUT(HSA_AGENT_INFO_DEVICE, int, agent.handle == CPU ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU)
    TEXT(HSA_AGENT_INFO_NAME, strrchr(isa_name, '-') + 1)
    TEXT(HSA_AMD_AGENT_INFO_PRODUCT_NAME, "no GPU")
    TEXT(HSA_AMD_AGENT_INFO_UUID, "GPU-0000000000000000")
    PUT(HSA_AGENT_INFO_PROFILE, int, HSA_PROFILE_BASE)
    PUT(HSA_AGENT_INFO_WAVEFRONT_SIZE, uint32_t, strstr(isa_name, "gfx9") ? 64 : 32)
    PUT(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE, uint32_t, 1024)
    PUT(HSA_AGENT_INFO_WORKGROUP_MAX_DIM, Three, {1024, 1024, 1024})
    PUT(HSA_AGENT_INFO_CACHE_SIZE, Four, {1 << 15, 1 << 22})
    PUT(HSA_AGENT_INFO_QUEUE_MAX_SIZE, uint32_t, 1 << 17)
    PUT(HSA_AMD_AGENT_INFO_CACHELINE_SIZE, uint32_t, 128)
    PUT(HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY, uint32_t, 2000)
    PUT(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, uint32_t, 64)
    PUT(HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT, uint32_t, 64)
    PUT(HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU, uint32_t, 32)
    PUT(HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU, uint32_t, 4)
    PUT(HSA_AMD_AGENT_INFO_NUM_SDMA_ENG, uint32_t, 2)
    PUT(HSA_AMD_AGENT_INFO_MEMORY_AVAIL, uint64_t, 1ul << 34)
    default: return OK;
  }
}
hsa_status_t hsa_amd_coherency_set_type(hsa_agent_t, hsa_amd_coherency_type_t) { return OK; }

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *), void *data) {
  if (agent.handle == CPU) return visit({HOST_POOL}, data), visit({KERNARG_POOL}, data);
  return visit({GPU_POOL}, data), visit({0x10}, data);
}
hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t key, void *value) {
  bool is_lds = pool.handle > GPU_POOL;
  switch (key) {
    PUT(HSA_AMD_MEMORY_POOL_INFO_SEGMENT, int, is_lds ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL)
    PUT(HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, uint32_t, pool.handle == GPU_POOL ? 4 : pool.handle == HOST_POOL ? 2 : 3)
    PUT(HSA_AMD_MEMORY_POOL_INFO_SIZE, size_t, is_lds ? 1ul << 16 : 1ul << 34)
    PUT(HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE, size_t, 4096)
    PUT(HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE, size_t, 4096)
    default: return OK;
  }
}
hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t, hsa_amd_memory_pool_t, hsa_amd_agent_memory_pool_info_t key, void *value) {
  if (key != HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO) *(int *)value = 0;
  return OK;
}
hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t, void **address) {
  *address = valloc(size);
  if (pool.handle == GPU_POOL) allocated(*address, size);
  return OK;
}
hsa_status_t hsa_amd_memory_pool_free(void *address) { freed(address); free(address); return OK; }
hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t *, const uint32_t *, const void *) { return OK; }
hsa_status_t hsa_amd_memory_lock_to_pool(void *host, size_t, hsa_agent_t *, int, hsa_amd_memory_pool_t, uint32_t, void **address) {
  *address = host;
  return OK;
}
hsa_status_t hsa_amd_memory_unlock(void *) { return OK; }
hsa_status_t hsa_amd_pointer_info(const void *, hsa_amd_pointer_info_t *info, void *(*)(size_t), uint32_t *, hsa_agent_t **) {
  info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  return OK;
}
hsa_status_t hsa_memory_copy(void *to, const void *from, size_t size) { memcpy(to, from, size); return OK; }
hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t *free) { *free = 3; return OK; }
hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t, const void *from, hsa_agent_t, size_t size, uint32_t count,
                                       const hsa_signal_t *after, hsa_signal_t done) {
  while (count--) await(after[count], HSA_SIGNAL_CONDITION_EQ, 0);
  memcpy(to, from, size);
  value_of(done)--;
  return OK;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t a, const void *from, hsa_agent_t b, size_t size, uint32_t count,
                                                 const hsa_signal_t *after, hsa_signal_t done, hsa_amd_sdma_engine_id_t, bool) {
  return hsa_amd_memory_async_copy(to, a, from, b, size, count, after, done);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *, hsa_signal_t *signal) {
  signal->handle = (uint64_t) new amd_signal_t{};
  value_of(*signal) = value;
  return OK;
}
hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t *, uint64_t, hsa_signal_t *signal) {
  return hsa_signal_create(value, 0, nullptr, signal);
}
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return OK; }
hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return value_of(signal); }
void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { value_of(signal) = value; }
void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) { value_of(signal) = value; }
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { value_of(signal) = value; }
void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { value_of(signal) += value; }
void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { value_of(signal) -= value; }
hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t other,
                                             uint64_t timeout, hsa_wait_state_t) {
  return await(signal, condition, other, timeout != UINT64_MAX);
}
hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t other,
                                          hsa_amd_signal_handler handler, void *data) {
  std::thread([=] { while (handler(await(signal, condition, other), data)) {} }).detach();
  return OK;
}

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t size, hsa_queue_type32_t, void (*)(hsa_status_t, hsa_queue_t *, void *), void *,
                              uint32_t, uint32_t, hsa_queue_t **made) {
  auto queue = new Queue{};
  queue->queue.size = size;
  queue->queue.base_address = calloc(size, 64);
  hsa_signal_create(-1, 0, nullptr, &queue->queue.doorbell_signal);
  std::thread(serve, queue).detach();
  *made = &queue->queue;
  return OK;
}
hsa_status_t hsa_queue_destroy(hsa_queue_t *queue) { ((Queue *)queue)->destroyed = true; return OK; }
uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) { return ((Queue *)queue)->write.fetch_add(count); }
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) { return ((Queue *)queue)->write; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) { return ((Queue *)queue)->read; }
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) { return ((Queue *)queue)->read; }
hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t *, int) { return OK; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return OK; }
hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t, hsa_amd_profiling_dispatch_time_t *time) { *time = {1, 2}; return OK; }
hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t, hsa_amd_profiling_async_copy_time_t *time) { *time = {1, 2}; return OK; }

hsa_status_t hsa_code_object_reader_create_from_memory(const void *image, size_t, hsa_code_object_reader_t *reader) {
  reader->handle = (uint64_t)image;
  return OK;
}
hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t) { return OK; }
hsa_status_t hsa_executable_create_alt(hsa_profile_t profile, hsa_default_float_rounding_mode_t rounding, const char *options,
                                       hsa_executable_t *executable) {
  static void *loader = create_loader(new LoaderContext);
  executable->handle = (uint64_t)create_executable(loader, profile, options, rounding);
  return OK;
}
hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t agent, hsa_code_object_reader_t reader,
                                                   const char *options, hsa_loaded_code_object_t *result) {
  return load_code_object((void *)executable.handle, agent, {reader.handle}, options, "", result);
}
hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *options) { return freeze((void *)executable.handle, options); }
hsa_status_t hsa_executable_destroy(hsa_executable_t) { return OK; }
hsa_status_t hsa_executable_iterate_symbols(hsa_executable_t, hsa_status_t (*)(hsa_executable_t, hsa_executable_symbol_t, void *), void *) {
  return OK;
}
hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name, const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *symbol) {
  void *found = find_symbol((void *)executable.handle, name, agent), *descriptor = nullptr;
  if (!found) return HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
  if (strstr(name, ".kd") && describe_kernel(found, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &descriptor)) loaded(descriptor, name);
  symbol->handle = (uint64_t)found;
  return OK;
}
hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t key, void *value) {
  return describe_kernel((void *)symbol.handle, key, value) ? OK : HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
}
