cmake_minimum_required(VERSION 3.21...4.1)
project(gdfast LANGUAGES C)

option(GDFAST_NO_VECTORS "Build only scalar kernels, as a compiler without vector types does")
option(GDFAST_SANITIZE "Check for bad memory accesses and undefined behaviour at run time")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Cython MODULE REQUIRED)
include(UseCython)
include(CheckCCompilerFlag)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(SOURCES "${PROJECT_SOURCE_DIR}/src")
set(DIRECTIVES
    language_level=3,wraparound=False,cdivision=True,auto_pickle=False,binding=False)
# Signatures in the docstrings cost nothing at run time, and let stubtest check the stubs.
string(APPEND DIRECTIVES ,embedsignature=True,embedsignature.format=clinic)

# Fast-math would break the checks for NaN. Only the kernels may fuse products into sums.
set(STRICT_MATH -fno-math-errno -fno-trapping-math -ffp-contract=off)
set(FUSED_MATH -ffp-contract=fast)
if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  set(GDFAST_NO_VECTORS ON)
  add_compile_options(/fp:precise /experimental:c11atomics)
else()
  if(MSVC)  # clang-cl, which takes GCC's options behind a prefix
    list(TRANSFORM STRICT_MATH PREPEND /clang:)
    list(TRANSFORM FUSED_MATH PREPEND /clang:)
    add_compile_options(/clang:-O3)
  endif()
  add_compile_options(${STRICT_MATH})
endif()

if(GDFAST_NO_VECTORS)
  add_compile_definitions(GDFAST_NO_VECTORS)
  unset(FUSED_MATH)
endif()

if(GDFAST_SANITIZE)
  set(SANITIZERS -fsanitize=address,undefined,float-cast-overflow)
  add_compile_definitions(GDFAST_SANITIZE)
  add_compile_options(${SANITIZERS} -fno-sanitize-recover=all -O1 -g1 -fno-omit-frame-pointer)
  add_link_options(${SANITIZERS})
  set(CMAKE_STRIP "")  # keeps the names and lines for the reports
else()
  string(APPEND DIRECTIVES ,boundscheck=False,initializedcheck=False)
endif()

# Compile `c_file` into the extension module gdfast/<folder>/<name>.
function(add_extension folder name c_file)
  set(target ${folder}_${name})
  python_add_library(${target} MODULE "${c_file}" WITH_SOABI)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_include_directories(${target} PRIVATE "${SOURCES}/gdfast/_kernels")
  install(TARGETS ${target} DESTINATION gdfast/${folder})
endfunction()

function(add_cython_module folder name source)
  cython_transpile("${SOURCES}/gdfast/${folder}/${source}.pyx"
    LANGUAGE C
    MODULE_NAME gdfast.${folder}.${name}
    INCLUDE_DIRECTORIES "${SOURCES}"
    CYTHON_ARGS -X ${DIRECTIVES} --shared gdfast._runtime.cython_support
    OUTPUT ${folder}/${name}.c
    OUTPUT_VARIABLE c_file)
  add_extension(${folder} ${name} "${c_file}")
  if(source STREQUAL kernels)
    target_compile_options(${folder}_${name} PRIVATE ${FUSED_MATH})
  endif()
endfunction()

# Cython's memoryview code, built once instead of once per module.
add_custom_command(OUTPUT cython_support.c
  COMMAND Python::Interpreter -m cython --generate-shared cython_support.c)
add_extension(_runtime cython_support cython_support.c)

file(GLOB modules CONFIGURE_DEPENDS "${SOURCES}/gdfast/*/*.pyx")
list(FILTER modules EXCLUDE REGEX "/kernels\\.pyx$")
foreach(module IN LISTS modules)
  cmake_path(GET module STEM name)
  cmake_path(GET module PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  add_cython_module(${folder} ${name} ${name})
endforeach()

# One kernel source, built once per CPU level.
add_cython_module(_kernels baseline kernels)
check_c_compiler_flag(-march=x86-64-v4 HAS_X86_LEVELS)
# GCC for Windows does not align the stack for the AVX registers that it spills.
if(HAS_X86_LEVELS AND NOT GDFAST_NO_VECTORS AND NOT (WIN32 AND CMAKE_C_COMPILER_ID STREQUAL "GNU"))
  foreach(level v3 v4)
    add_cython_module(_kernels x86_64_${level} kernels)
    target_compile_options(_kernels_x86_64_${level} PRIVATE -march=x86-64-${level})
  endforeach()
  target_compile_definitions(_kernels_dispatch PRIVATE GDFAST_X86_LEVELS)
endif()
