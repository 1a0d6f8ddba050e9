fs = import('fs')
prefix = get_option('prefix')

foreach unit : ['traceferry', 'traceferry-service', 'traceferry-producer']
  configure_file(
    input: 'systemd' / unit + '.service.in',
    output: unit + '.service',
    configuration: {
      'bindir': prefix / get_option('bindir'),
      'sysconfdir': prefix / get_option('sysconfdir'),
      # The producer gives up the last two of these where the kernel lets it do without.
      'producer_capabilities': ' '.join(
        'CAP_DAC_READ_SEARCH CAP_SYS_PTRACE CAP_SYSLOG CAP_PERFMON CAP_IPC_LOCK',
        'CAP_CHECKPOINT_RESTORE CAP_SETPCAP CAP_SYS_RESOURCE CAP_SYS_ADMIN',
      ),
      'common': fs.read('systemd/common.conf').strip(),
    },
    install_dir: 'lib/systemd/system',
    install_tag: 'runtime',
  )
endforeach

perfetto_names = ['traced', 'traced_probes'] + (has['client'] ? ['perfetto', 'trigger_perfetto'] : [])
foreach name : get_option('perfetto_names') ? perfetto_names : []
  install_symlink(name, pointing_to: 'traceferry', install_dir: get_option('bindir'), install_tag: 'runtime')
endforeach

install_data(
  'traceferry.bash',
  rename: 'traceferry',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
install_subdir(
  'configs',
  strip_directory: true,
  install_dir: get_option('datadir') / 'doc/traceferry/examples',
)
install_data('../examples/pipeline.c', install_dir: get_option('datadir') / 'doc/traceferry/examples')
meson.add_install_script(
  'keep-config',
  files('configs/traceferry.cfg'),
  prefix / get_option('sysconfdir') / 'traceferry',
  install_tag: 'runtime',
)
install_emptydir(get_option('sysconfdir') / 'traceferry/conf.d', install_tag: 'runtime')

# The manual's pages, by the name of each as a man page. Further names lead to the same page.
pages = {
  'traceferry.1': ['commands'],
  'traceferry-record.1': ['record'],
  'traceferry-probe.1': ['probes'],
  'traceferry-stacks.7': ['stacks'],
  'traceferry.h.3': ['header'],
  'traceferry-service.1': ['service'],
  'traceferry-producer.1': ['producer'],
  'traceferry-convert.1': ['convert'],
  'traceferry-inspect.7': ['inspect', 'dump', 'report', 'watch', 'info'],
  'traceferry-explain.1': ['explain', 'diff'],
  'traceferry-standing.5': ['standing', 'snapshot', 'trigger', 'reload', 'start', 'stop', 'rotate'],
  'traceferry-triggers.5': ['triggers'],
  'traceferry-config.5': ['configs', 'check', 'list'],
  'traceferry-ftrace.5': ['ftrace-config'],
  'traceferry-status.1': ['status'],
  'traceferry-fleet.7': ['fleet'],
  'traceferry-consuming.7': ['consuming'],
  'traceferry-fields.7': ['fields'],
  'traceferry-filter.7': ['filter'],
  'traceferry-client.7': ['client'],
  'traceferry-loss.7': ['loss'],
  'traceferry-machines.7': ['machines'],
  'traceferry-security.7': ['security'],
}
links = []
foreach page, names : pages
  links += names[0] + '.md=' + page
endforeach
foreach page, names : pages
  section = 'man' + page.split('.')[-1]
  custom_target(
    input: '../docs' / names[0] + '.md',
    output: page,
    command: [python, '-B', files('../tools/codegen/generate_man.py'), '@INPUT@', '@OUTPUT@', links],
    install: true,
    install_dir: get_option('mandir') / section,
    install_tag: 'man',
  )
  foreach name : names
    if name != names[0]
      install_symlink(
        'traceferry-' + name + '.1',
        pointing_to: '..' / section / page,
        install_dir: get_option('mandir') / 'man1',
        install_tag: 'man',
      )
    endif
  endforeach
endforeach
