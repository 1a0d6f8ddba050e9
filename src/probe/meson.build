sources += files(
  'definition.c',
  'global_offsets.c',
  'install.c',
  'loader.c',
  'machine.c',
  'placement.c',
  'probe.c',
  'read_back.c',
  'resolve.c',
  'sdt.c',
  'sites.c',
  'target.c',
  'x86.c',
)

if libdw.found()
  sources += files(
    'dwarf/location.c',
    'dwarf/values.c',
    'dwarf/variables.c',
  )
else
  sources += files('dwarf/variables_absent.c')
endif
