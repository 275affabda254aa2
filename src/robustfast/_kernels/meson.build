# Each family is one extension module. It is translated to C once and compiled once per CPU level,
# into a directory named for the level. __init__.py puts one such directory on the package's path.

# Cython's support code dominates the compile time of a small module, so the files of a family are
# included in its __init__.pyx instead of being modules themselves.
families = [
  'core', 'selection', 'linalg', 'optimize', 'design', 'subsets', 'huber', 'quantile', 'irls',
  'ransac', 'slopes', 'geometric_median', 'univariate', 'risk', 'smoothing',
  'pairwise', 'stacks', 'mcd',
]
source_stems = {'cpu': 'cpu'}
foreach family : families
  source_stems += {family: family / '__init__'}
endforeach

level_flags = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  level_flags += {
    'avx2': ['-march=x86-64-v3', '-mtune=haswell'],
    'avx512': ['-march=x86-64-v4', '-mprefer-vector-width=512'],
  }
endif

is_windows = host_machine.system() == 'windows'
# MSVC has no vector extensions, and gcc misaligns AVX vectors on the Windows stack (bug 54412).
if is_windows and meson.get_compiler('c').get_id() != 'clang'
  error('On Windows, the kernels need clang for the MinGW-w64 target. Set CC=clang.')
endif
# Python does not search PATH for DLLs, so on Windows only a repaired wheel finds OpenMP's runtime.
openmp_option = get_option('openmp').disable_auto_if(is_windows)

numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()
kernel_dependency = declare_dependency(
  compile_args: [
    '-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast', '-fno-strict-aliasing',
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION', '-isystem', numpy_include,
  ],
  include_directories: 'core',
  dependencies: dependency('openmp', language: 'c', required: openmp_option),
)

package = 'robustfast/_kernels'
foreach name, stem : source_stems
  c_source = custom_target(
    input: stem + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [
      meson.get_compiler('cython').cmd_array(), '--depfile', '@INPUT@', '-o', '@OUTPUT@',
      '-I', meson.project_source_root() / 'src',
      '-X', 'boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False,binding=False',
      '-X', 'freethreading_compatible=True',
    ],
  )
  # The cpu module detects the level, so it must run on any CPU.
  foreach level, flags : name == 'cpu' ? {'': []} : level_flags
    if level == '' or level in get_option('cpu_levels')
      py.extension_module(
        name, c_source,
        c_args: flags, dependencies: kernel_dependency,
        build_subdir: level, install: true, subdir: package / level,
      )
    endif
  endforeach
  if import('fs').is_file(stem + '.pyi')
    py.install_sources(stem + '.pyi', subdir: package, preserve_path: true)
  endif
endforeach
py.install_sources('__init__.py', subdir: package)
