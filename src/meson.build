sources = files(
  'base/alloc.c',
  'base/buffer.c',
  'base/failure.c',
  'base/file.c',
  'base/log.c',
  'base/loop.c',
  'base/map.c',
  'base/nearest.c',
  'base/output.c',
  'base/random.c',
  'base/string_list.c',
  'base/text.c',
  'wire/file_sink.c',
  'wire/message.c',
  'wire/schema.c',
  'wire/text_format.c',
  'wire/text_lexer.c',
  'wire/varint.c',
  'wire/writer.c',
  'ftrace/compact_sched.c',
  'ftrace/control.c',
  'ftrace/dynamic_events.c',
  'ftrace/field_encoders.c',
  'ftrace/field_types.c',
  'ftrace/format.c',
  'ftrace/function_graph.c',
  'ftrace/gates.c',
  'ftrace/kallsyms.c',
  'ftrace/known_events.c',
  'ftrace/page.c',
  'ftrace/page_reader.c',
  'ftrace/plan.c',
  'ftrace/pointers.c',
  'ftrace/printk_formats.c',
  'ftrace/records.c',
  'ftrace/records_extras.c',
  'ftrace/selection.c',
  'ftrace/sightings.c',
  'ftrace/stats.c',
  'ftrace/syscalls.c',
  'ftrace/tracefs.c',
  'ftrace/translator.c',
  'ftrace/undo.c',
  'ipc/address.c',
  'ipc/channel.c',
  'ipc/chunk_pool.c',
  'ipc/client.c',
  'ipc/producer_port.c',
  'ipc/smb.c',
  'ipc/trace_writer.c',
  'producer/file_walk.c',
  'producer/ftrace_events.c',
  'producer/ftrace_hub.c',
  'producer/ftrace_instance.c',
  'producer/ftrace_settings.c',
  'producer/ftrace_source.c',
  'producer/inode_map.c',
  'producer/options.c',
  'producer/process_counters.c',
  'producer/process_stats.c',
  'producer/process_tree.c',
  'producer/procfs.c',
  'producer/producer.c',
  'producer/sources.c',
  'producer/sys_readers_proc.c',
  'producer/sys_readers_sysfs.c',
  'producer/sys_stats.c',
  'producer/system_info.c',
  'convert/capture.c',
)

common = declare_dependency(include_directories: '.', dependencies: [protos, libuv])

# The hot loop is built once more for each instruction set that is chosen at run time.
tuned = []
if host_machine.cpu_family() == 'x86_64'
  sources += files('ftrace/records_choice_x86_64.c')
  tuned += static_library(
    'records_bmi2',
    'ftrace/records.c',
    c_args: ['-mbmi', '-mbmi2', '-mlzcnt', '-DRECORDS_ENCODER=records_encode_bmi2'],
    dependencies: common,
  )
else
  sources += files('ftrace/records_choice_portable.c')
endif

core = declare_dependency(
  link_with: static_library(
    'traceferry',
    sources,
    generated_sources,
    link_whole: tuned,
    dependencies: common,
  ),
  dependencies: common,
)

cli_sources = files(
  'cli/cli.c',
  'cli/convert.c',
  'cli/daemon.c',
  'cli/main.c',
  'cli/producer.c',
)
