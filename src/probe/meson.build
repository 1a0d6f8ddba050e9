sources += files(
  'arguments.c',
  'decoder.c',
  'definition.c',
  'exits.c',
  'global_offsets.c',
  'go.c',
  'header_markers.c',
  'imports.c',
  'install.c',
  'isolated.c',
  'loader.c',
  'machine.c',
  'placement.c',
  'probe.c',
  'read_back.c',
  'registry.c',
  'resolve.c',
  'returns.c',
  'sdt.c',
  'sites.c',
  'target.c',
  'values/btf_scope.c',
  'values/fetch.c',
  'values/place.c',
  'values/results.c',
  'values/scope.c',
  'values/strings.c',
  'values/value.c',
  'values/variables.c',
  'x86.c',
)

if libdw.found()
  sources += files(
    'dwarf/location.c',
    'dwarf/scope.c',
  )
else
  sources += files('dwarf/scope_absent.c')
endif
