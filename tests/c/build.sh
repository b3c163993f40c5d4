# shellcheck shell=bash disable=SC2034
# How the C tests are built. For scripts that run in the repository's root.

ours=crates/oxccl-c/include
warnings=(-Wall -Wextra -Werror)

# The tests never leave this host, and a user's own settings must not change what they see.
export NCCL_SOCKET_IFNAME='=lo' NCCL_IB_DISABLE=1 NCCL_CONF_FILE=/dev/null

# build_library: sets `built` to the folder of liboxccl.so and oxccl. OXCCL_TEST_BUILD names one that is ready.
build_library() {
  # With the examples, it shares the build of the tests.
  [ -n "${OXCCL_TEST_BUILD:-}" ] || cargo build --locked --workspace --lib --bins --examples
  built=$(realpath "${OXCCL_TEST_BUILD:-${CARGO_TARGET_DIR:-target}/debug}")
}

# build_cases PROGRAM host|cuda ARGUMENT...: links cases with the harness. The arguments give the cases, the folder of
# nccl.h, and the library.
build_cases() {
  "${CC:-cc}" -std=gnu11 -D_GNU_SOURCE -g "${warnings[@]}" -pthread -Itests/c/harness -o "$1" \
    tests/c/harness/{board,buffers,communicators,model,runner,supervisor,"$2"}.c "${@:3}" -ldl -lm -lrt
}

# build_own FOLDER host|cuda LIBRARY [FLAG...]: the programs that only oxccl can run: own, mccl-c and mccl-c++.
build_own() {
  local flags=("-I$ours" "${@:3}") includes=() flag
  for flag in "${flags[@]}"; do [[ $flag != -I* && $flag != -isystem* ]] || includes+=("$flag"); done
  build_cases "$1/own" "$2" tests/c/own/*.c "${flags[@]}"
  build_cases "$1/mccl-c" "$2" tests/c/mccl.c "${flags[@]}"
  "${CXX:-c++}" -x c++ "${warnings[@]}" -fno-exceptions -Itests/c/harness "${includes[@]}" \
    -c tests/c/mccl.c -o "$1/mccl.o"
  build_cases "$1/mccl-c++" "$2" "$1/mccl.o" "${flags[@]}"
}

# check_headers [FLAG...]: each of our headers alone, and all together in both orders, as strict C99 and C++.
check_headers() {
  local all=("$ours"/*.h) backwards=() header files
  for header in "${all[@]}"; do backwards=("$header" "${backwards[@]}"); done
  for files in "${all[@]}" "${all[*]}" "${backwards[*]}"; do
    # shellcheck disable=SC2086
    header=$(printf '#include "%s"\n' $files && cat tests/c/initializers.c)
    "${CC:-cc}" -x c -std=c99 -pedantic "${warnings[@]}" -fsyntax-only "$@" - <<<"$header"
    "${CXX:-c++}" -x c++ -std=c++11 -pedantic "${warnings[@]}" -fsyntax-only "$@" - <<<"$header"
  done
}
