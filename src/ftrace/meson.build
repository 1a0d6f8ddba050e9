sources += files(
  'control/claim.c',
  'control/clock.c',
  'control/control.c',
  'control/counters.c',
  'control/dynamic_events.c',
  'control/filter.c',
  'control/function_graph.c',
  'control/guard.c',
  'control/journal.c',
  'control/markers.c',
  'control/page_reader.c',
  'control/placement.c',
  'control/recovery.c',
  'control/selection.c',
  'control/stats.c',
  'control/tracefs.c',
  'control/tracefs_instances.c',
  'control/undo.c',
  'format/format.c',
  'format/page.c',
  'format/print_format.c',
  'format/printk_formats.c',
  'format/record_sizes.c',
  'format/retime.c',
  'format/trace_clock.c',
  'translate/columns.c',
  'translate/compact_sched.c',
  'translate/event_filter.c',
  'translate/field_encoders.c',
  'translate/field_types.c',
  'translate/known_events.c',
  'translate/metadata_fields.c',
  'translate/plan.c',
  'translate/plan_builder.c',
  'translate/plan_described.c',
  'translate/plan_message.c',
  'translate/planner.c',
  'translate/pointers.c',
  'translate/printk_text.c',
  'translate/records_rest.c',
  'translate/translator.c',
)

# The hot loop is optimised for speed even in a build for size, and is built once more for each
# instruction set that is chosen at run time.
speed_arguments = is_for_size ? cc.get_supported_arguments('-O2', '-fcaller-saves', '-fmove-loop-invariants', '-fpartial-inlining', '-fthread-jumps', '-ftree-loop-im') : []
builds = {'portable': []}
if host_machine.cpu_family() == 'x86_64'
  sources += files('translate/records_choice_x86_64.c')
  builds += {'lzcnt': ['-mlzcnt'], 'bmi2': ['-mlzcnt', '-mbmi', '-mbmi2']}
else
  sources += files('translate/records_choice_portable.c')
endif
hot_loops = []
foreach name, flags : builds
  hot_loops += static_library(
    'records_' + name,
    'translate/records.c',
    override_options: is_for_size ? ['b_lto=false'] : [],
    c_args: [speed_arguments, flags, '-DRECORDS_ENCODER=records_encode_' + name],
    dependencies: common,
  )
endforeach
