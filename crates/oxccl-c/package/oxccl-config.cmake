# find_package(oxccl) gives the target oxccl::oxccl.
if(NOT TARGET oxccl::oxccl)
  get_filename_component(_oxccl_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(oxccl::oxccl SHARED IMPORTED)
  # CMake drops its own rpath when it installs a program, which would then load NVIDIA's library.
  set_target_properties(oxccl::oxccl PROPERTIES
    IMPORTED_LOCATION "${_oxccl_prefix}/lib/oxccl/liboxccl.so"
    IMPORTED_SONAME libnccl.so.2
    INTERFACE_INCLUDE_DIRECTORIES "${_oxccl_prefix}/include/oxccl"
    INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_oxccl_prefix}/lib/oxccl")
  unset(_oxccl_prefix)
endif()
