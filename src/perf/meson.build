sources += files(
  'permission.c',
  'process_events.c',
  'ring.c',
)

if has_stacks
  sources += files('fault_addresses.c')
endif
