sources = files(
  'base/alloc.c',
  'base/buffer.c',
  'base/failure.c',
  'base/file.c',
  'base/ftrace_metadata.c',
  'base/json.c',
  'base/log.c',
  'base/loop.c',
  'base/map.c',
  'base/nearest.c',
  'output/output.c',
  'base/program.c',
  'base/random.c',
  'base/safe_path.c',
  'base/string_list.c',
  'base/system.c',
  'base/text.c',
  'base/units.c',
  'base/users.c',
  'wire/deflate_sink.c',
  'wire/file_sink.c',
  'wire/message.c',
  'wire/reader.c',
  'wire/schema.c',
  'wire/text_format.c',
  'wire/text_lexer.c',
  'wire/text_writer.c',
  'wire/varint.c',
  'wire/writer.c',
  'config/config_file.c',
  'config/name_pattern.c',
  'config/options.c',
  'config/trace_config.c',
  'ftrace/translate/compact_sched.c',
  'ftrace/control/control.c',
  'ftrace/control/dynamic_events.c',
  'ftrace/translate/field_encoders.c',
  'ftrace/translate/field_types.c',
  'ftrace/format/format.c',
  'ftrace/control/function_graph.c',
  'ftrace/translate/event_filter.c',
  'ftrace/control/journal.c',
  'symbols/kallsyms.c',
  'ftrace/translate/known_events.c',
  'ftrace/format/page.c',
  'ftrace/control/page_reader.c',
  'ftrace/translate/plan.c',
  'ftrace/translate/plan_builder.c',
  'ftrace/translate/plan_described.c',
  'ftrace/translate/pointers.c',
  'ftrace/format/printk_formats.c',
  'ftrace/translate/printk_text.c',
  'ftrace/translate/records_rest.c',
  'ftrace/control/recovery.c',
  'ftrace/control/selection.c',
  'ftrace/translate/metadata_fields.c',
  'ftrace/control/stats.c',
  'base/syscalls.c',
  'ftrace/control/tracefs.c',
  'ftrace/translate/translator.c',
  'ftrace/control/undo.c',
  'ipc/address.c',
  'ipc/channel.c',
  'ipc/chunk_pool.c',
  'ipc/client.c',
  'ipc/consumer_port.c',
  'ipc/listener.c',
  'ipc/machine_info.c',
  'ipc/one_shot.c',
  'ipc/producer_port.c',
  'ipc/relay.c',
  'ipc/server.c',
  'ipc/service_socket.c',
  'ipc/smb.c',
  'ipc/trace_writer.c',
  'probe/definition.c',
  'symbols/elf_file.c',
  'probe/global_offsets.c',
  'probe/install.c',
  'probe/loader.c',
  'probe/machine.c',
  'symbols/mappings.c',
  'probe/probe.c',
  'probe/read_back.c',
  'probe/resolve.c',
  'probe/sdt.c',
  'probe/sites.c',
  'symbols/symbol_table.c',
  'probe/target.c',
  'probe/x86.c',
  'timeline/annotations.c',
  'timeline/libraries.c',
  'symbols/loaded_objects.c',
  'perf/process_events.c',
  'timeline/timeline.c',
  'wire/track_writer.c',
  'timeline/track_mapping.c',
  'producer/ftrace/atrace.c',
  'producer/proc/file_walk.c',
  'producer/ftrace/event_choice.c',
  'producer/ftrace/controller.c',
  'producer/ftrace/instance.c',
  'producer/ftrace/settings.c',
  'producer/ftrace/ftrace_source.c',
  'producer/ftrace/session_timeline.c',
  'producer/proc/inode_map.c',
  'producer/triggers/kernel_trigger.c',
  'producer/proc/process_counters.c',
  'producer/proc/process_stats.c',
  'producer/proc/process_tree.c',
  'producer/proc/procfs.c',
  'producer/producer.c',
  'producer/sources.c',
  'producer/proc/sys_readers_proc.c',
  'producer/proc/sys_readers_sysfs.c',
  'producer/proc/sys_stats.c',
  'producer/proc/system_info.c',
  'service/admission.c',
  'service/chunk_store.c',
  'service/clone.c',
  'service/commands.c',
  'service/commits.c',
  'service/consumer_calls.c',
  'service/consumer_read.c',
  'service/events.c',
  'service/flush.c',
  'service/held_clone.c',
  'service/instances.c',
  'service/service_packets.c',
  'service/data_sources.c',
  'service/packet_check.c',
  'service/producer_calls.c',
  'service/query.c',
  'service/readout.c',
  'service/reassembly.c',
  'service/service.c',
  'service/session.c',
  'service/session_file.c',
  'service/triggers.c',
  'recorder/config_check.c',
  'recorder/persistent/continuous.c',
  'output/disk_reserve.c',
  'recorder/persistent/flight_recorder.c',
  'output/quota.c',
  'recorder/config_builder.c',
  'recorder/persistent/recorder_calls.c',
  'recorder/recording.c',
  'output/rotation.c',
  'recorder/persistent/snapshot.c',
  'recorder/persistent/snapshot_queue.c',
  'recorder/persistent/snapshot_saver.c',
  'recorder/persistent/standing.c',
  'recorder/persistent/standing_plan.c',
  'recorder/persistent/status_report.c',
  'recorder/oneshot/summary.c',
  'recorder/oneshot/oneshot.c',
  'recorder/trace_statistics.c',
  'output/trace_folder.c',
  'recorder/unread_events.c',
  'recorder/oneshot/workload.c',
)

sources += files(zlib.found() ? 'wire/deflate_zlib.c' : 'wire/deflate_absent.c')
if libdw.found()
  sources += files(
    'probe/dwarf/libdw.c',
    'probe/dwarf/location.c',
    'probe/dwarf/places.c',
    'probe/dwarf/values.c',
    'probe/dwarf/variables.c',
  )
else
  sources += files('probe/dwarf_absent.c')
endif

if get_option('convert').disabled()
  convert_sources = []
  convert_cli_sources = files('cli/inspect_absent.c')
  convert_dependencies = []
else
  convert_cli_sources = files('cli/convert.c', 'cli/dump.c', 'cli/inspect.c', 'cli/report.c')
  convert_sources = files(
    'convert/capture.c',
    'reader/conversion.c',
    'base/scratch.c',
    'convert/inputs.c',
    'convert/kernel_buffer.c',
    'reader/perfetto_file.c',
    'base/syscall_names.c',
    'convert/ctf/encoding.c',
    'convert/ctf/export.c',
    'convert/ctf/folder.c',
    'convert/ctf/lttng.c',
    'convert/ctf/metadata.c',
    'convert/ctf/out_stream.c',
    'convert/dat/cursor.c',
    'convert/dat/dat_file.c',
    'convert/dat/times.c',
    'convert/dat/trace_dat.c',
    'convert/dat/version_6.c',
    'convert/dat/version_7.c',
    'reader/bundles.c',
    'reader/decoder.c',
    'reader/reader.c',
    'reader/slices.c',
    'reader/sorter.c',
    'reader/threads.c',
    'reader/track_events.c',
    'reader/types.c',
    'reader/values.c',
    'analysis/filter.c',
    'analysis/histogram.c',
    'analysis/kernel_slices.c',
    'inspect/lines.c',
    'analysis/schedule.c',
    'analysis/summary.c',
    'inspect/summary_json.c',
    'inspect/summary_text.c',
  )

  zstd = dependency('libzstd', version: '>=1.4', required: get_option('zstd'))
  babeltrace = dependency('babeltrace2', required: get_option('ctf'), include_type: 'system')

  convert_sources += files(zlib.found() ? 'wire/unpack/zlib.c' : 'wire/unpack/zlib_absent.c')
  convert_sources += files(zstd.found() ? 'wire/unpack/zstd.c' : 'wire/unpack/zstd_absent.c')
  if babeltrace.found()
    convert_sources += files(
      'convert/ctf/arguments.c',
      'convert/ctf/babeltrace.c',
      'convert/ctf/import.c',
      'convert/ctf/layout.c',
      'convert/ctf/mapper.c',
      'convert/ctf/mapper_functions.c',
      'convert/ctf/mapper_kernel.c',
      'convert/ctf/mapper_libraries.c',
      'convert/ctf/packets.c',
      'convert/ctf/repair.c',
      'convert/ctf/streams.c',
    )
  else
    convert_sources += files('convert/ctf/import_absent.c')
  endif

  # Both are loaded at run time, so only their headers are needed.
  convert_dependencies = [
    zstd.partial_dependency(compile_args: true, includes: true),
    babeltrace.partial_dependency(compile_args: true, includes: true),
  ]
endif
sources += convert_sources

# libdw is loaded at run time, so only its headers are needed.
common = declare_dependency(
  include_directories: '.',
  dependencies: [
    protos,
    libuv,
    zlib,
    dl,
    libdw.partial_dependency(compile_args: true, includes: true),
    convert_dependencies,
  ],
)

# The hot loop is optimised for speed even in a build for size, and is built once more for each
# instruction set that is chosen at run time.
for_speed = get_option('optimization') == 's' ? ['optimization=2', 'b_lto=false'] : []
tuned = [
  static_library('records', 'ftrace/translate/records.c', override_options: for_speed, dependencies: common),
]
if host_machine.cpu_family() == 'x86_64'
  sources += files('ftrace/translate/records_choice_x86_64.c')
  tuned += static_library(
    'records_bmi2',
    'ftrace/translate/records.c',
    override_options: for_speed,
    c_args: ['-mbmi', '-mbmi2', '-mlzcnt', '-DRECORDS_ENCODER=records_encode_bmi2'],
    dependencies: common,
  )
else
  sources += files('ftrace/translate/records_choice_portable.c')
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
  'cli/ask.c',
  'daemon/capabilities.c',
  'cli/check.c',
  'cli/cli.c',
  'daemon/daemon.c',
  'daemon/helper.c',
  'cli/list.c',
  'cli/main.c',
  'cli/probe.c',
  'cli/probe_listings.c',
  'cli/probe_target.c',
  'cli/producer.c',
  'cli/record.c',
  'cli/record_config.c',
  'cli/service.c',
  'cli/service_standing.c',
  'cli/snapshot.c',
  'daemon/sockets.c',
  'cli/status.c',
  'cli/table.c',
  'cli/trigger.c',
)
cli_sources += convert_cli_sources
