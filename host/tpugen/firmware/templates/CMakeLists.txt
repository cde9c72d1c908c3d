# This file is yours: `tpugen export` writes it only if it is missing.
cmake_minimum_required(VERSION 3.13)
project(tpu_firmware C)
set(TPU_REGISTERS 0 CACHE STRING "The address of the core's registers")

# The runtime, and every model that was exported into this folder.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(tpu STATIC ${sources})
target_include_directories(tpu INTERFACE .)
target_compile_options(tpu PRIVATE -ffunction-sections -fdata-sections -ffp-contract=off)

add_executable(known_answer main.c)
target_compile_definitions(known_answer PRIVATE TPU_REGISTERS=${TPU_REGISTERS})
target_link_libraries(known_answer tpu)
set_target_properties(tpu known_answer PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
