# Builds the two programs here from what `tdsl export sharpen.tdsl -t ... -o DIR` wrote: cmake -B build -DKERNELS=DIR
cmake_minimum_required(VERSION 3.16)
project(sharpen C)

include("${KERNELS}/sharpen.cmake")
find_package(Threads REQUIRED)
add_executable(sharpen main.c pgm.c)
target_link_libraries(sharpen PRIVATE tdsl::sharpen Threads::Threads)

include("${KERNELS}/sharpen_cl.cmake" OPTIONAL)
if(TARGET tdsl::sharpen_cl)
    add_executable(sharpen_on_gpu main_cl.c pgm.c)
    target_link_libraries(sharpen_on_gpu PRIVATE tdsl::sharpen_cl)
endif()
