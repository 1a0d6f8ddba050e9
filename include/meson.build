install_headers('traceferry.h')

import('pkgconfig').generate(
  name: 'traceferry',
  description: 'Slices, instants and counters from C and C++, with no library to link',
  install_dir: get_option('datadir') / 'pkgconfig',
)
