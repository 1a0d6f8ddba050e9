sources += files(
  'permission.c',
  'process_events.c',
  'ring.c',
)

if has['stacks']
  sources += files('fault_addresses.c')
endif
