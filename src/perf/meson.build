sources += files(
  'permission.c',
  'process_events.c',
  'process_record.c',
  'ring.c',
)

if has['stacks']
  sources += files('fault_addresses.c')
endif
