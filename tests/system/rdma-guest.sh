#!/bin/busybox sh
# The first process of the guest that tests/system/rdma boots. Its two Soft-RoCE devices sit on dummy interfaces, so
# each reaches itself and nothing else. Ranks pose as hosts.
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
chmod 1777 /tmp
printf 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n' >/etc/passwd
for module in /modules/*; do insmod "$module"; done
ip link set lo up
for index in 0 1; do
  [ -e /sys/class/net/dummy$index ] || ip link add dummy$index type dummy
  ip address add 192.0.2.$((index + 1))/32 dev dummy$index
  ip link set dummy$index mtu 9000 up
  rdma link add rxe$index type rxe netdev dummy$index
done
chmod 666 /dev/infiniband/*
export NCCL_SOCKET_IFNAME==lo NCCL_IB_HCA==rxe0 OXCCL_TIMEOUT=120
# Measuring the network at every start would take most of the time.
export OXCCL_NETWORK=50us,10Gbit

packets() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/rcvd_pkts"; }
tcp_bytes() { cat /sys/class/net/lo/statistics/rx_bytes; }

# Runs a command, and counts what it moved: packets on each device, and bytes over TCP.
measure() {
  rxe0=$(packets rxe0) rxe1=$(packets rxe1) tcp=$(tcp_bytes) start=$(date +%s)
  "$@" >/tmp/log 2>&1
  rxe0=$(($(packets rxe0) - rxe0)) rxe1=$(($(packets rxe1) - rxe1)) tcp=$(($(tcp_bytes) - tcp))
  echo "packets: $rxe0 on rxe0, $rxe1 on rxe1; TCP: $((tcp >> 10)) KiB; $(($(date +%s) - start)) s"
}

# Fails unless so many lines of the log match. The first argument is as for `test`.
lines() {
  found=$(grep -c "$3" /tmp/log || true)
  [ "$found" "$1" "$2" ] || { echo "$found lines match '$3', which is not $1 $2" && false; }
}

# Waits until a line of the log matches, or so many lines.
await() {
  for _ in $(seq 600); do
    [ "$(grep -c "$1" /tmp/log)" -lt "${2:-1}" ] || return 0
    sleep 0.2
  done
  echo "too few lines match '$1'" && false
}

# Runs the benchmark with a rank for each letter, on the host of that name. Rank 1 also gets the settings in $second.
job() {
  hosts=$1 rank=0 pids=
  shift
  for host in $hosts; do
    own=
    [ $rank != 1 ] || own=${second:-}
    env OXCCL_ROOT=127.0.0.1:29400 OXCCL_SECRET=test OXCCL_RANK=$rank OXCCL_SIZE="$(echo "$hosts" | wc -w)" \
      OXCCL_HOSTID="$host" OXCCL_DEBUG=info $own oxccl bench "$@" &
    pids="$pids $!" rank=$((rank + 1))
    echo $! >/tmp/last-rank
  done
  code=0
  for pid in $pids; do wait "$pid" || code=$?; done
  return $code
}

# Enough short calls for the ports to leave TCP, and then checked ones of every kind of frame.
sweep='--sizes 8,1000,70K,600K -w 3 -n 1'

bindings() {
  measure verbs-tests --include-ignored --test-threads 1
  lines = 1 'ok. 3 passed'
}

conformance() {
  measure unit-tests --ignored --test-threads 1 link::conformance::rdma link::rdma
  grep 'test result' /tmp/log
  lines -ge 16 'conformance::rdma.* ok$'
}

layouts() {
  for layout in 'a a b b' 'a a a b' 'a b c d'; do
    measure job "$layout" all_reduce $sweep
    lines = 0 warning
    lines -ge 2 'is up$'
    # A packet has at most 4 KiB, and most are full.
    [ $((rxe0 * 2048)) -gt "$tcp" ]
  done
}

every_call() {
  measure job 'a b c' all --sizes 24,100K -w 2 -n 1
  lines = 0 warning
  [ $((rxe0 * 2048)) -gt "$tcp" ]
}

# Runs the suite's tests whose names have this in them.
sample() {
  echo "$1"
  measure env OXCCL_TEST_RDMA=1 OXCCL_TEST_DEADLINE=600 suite --test-threads 1 "$1"
  lines = 1 'test result: ok. [1-9]'
}

properties() {
  for layout in a_a_b_b a_a_a_b a_b_c_d; do
    sample "results_match_the_reference::automatic::hosts_$layout"
    [ $(((rxe0 + rxe1) * 2048)) -gt "$tcp" ]
  done
}

behaviours() {
  sample both_ranks_can_send_a_lot_in_a_group::hosts_a_b
  [ $((rxe0 + rxe1)) -gt 1000 ]
  sample a_dropped_communicator_leaves_no_descriptor_thread_or_mapping::hosts_a_b
}

two_devices() {
  unset OXCCL_NETWORK
  measure env NCCL_IB_HCA=rxe OXCCL_DEBUG=info oxccl bench --ranks 2 --hosts 2 --sizes 8,2M -w 2 -n 1
  lines = 0 warning
  [ "$rxe0" -gt 2000 ]
  [ "$rxe1" -gt 2000 ]
  measure env NCCL_IB_HCA=^rxe0 OXCCL_NETWORK=50us,10Gbit oxccl bench --ranks 2 --hosts 2 $sweep
  [ "$rxe0" = 0 ]
  [ "$rxe1" -gt 1000 ]
}

unreachable() {
  second=NCCL_IB_HCA==rxe1
  job 'a b' --sizes "$(seq -s , 4 4 8000)" -w 100 -n 1 --json >/tmp/log 2>&1 &
  await 'warning: cannot use RDMA with rank'
  # A size is printed once it has been checked.
  await '^{' $(($(grep -c '^{' /tmp/log) + 3))
  lines -le 2 warning
  lines = 0 'is up$'
  grep warning /tmp/log
  kill "$(cat /tmp/last-rank)"
  wait
}

second_pair() {
  export NCCL_IB_HCA=rxe
  second=NCCL_IB_HCA==rxe1
  job 'a b' --sizes "$(seq -s , 4 4 8000)" -w 100 -n 1 --json >/tmp/log 2>&1 &
  await 'rank 0: RDMA with rank 1 on channel 0 from rxe1:1 .* is up$'
  rxe1=$(packets rxe1)
  await '^{' $(($(grep -c '^{' /tmp/log) + 3))
  [ $(($(packets rxe1) - rxe1)) -gt 200 ]
  lines -ge 1 'channel 0 from .* failed'
  lines = 0 warning
  kill "$(cat /tmp/last-rank)"
  wait
}

one_without() {
  second=NCCL_IB_HCA=mlx5
  measure job 'a b c' $sweep
  lines = 1 warning
  lines = 1 'rank 1: warning: 1 of 3 ranks cannot use RDMA.*NCCL_IB_HCA picks no port of rxe0, rxe1'
  [ "$rxe0" -gt 1000 ]
}

disabled() {
  export NCCL_IB_DISABLE=1
  measure job 'a b c' --sizes 1K -w 20 -n 1
  lines = 0 warning
  lines = 1 'cannot use RDMA.*NCCL_IB_DISABLE'
  [ "$rxe0" = 0 ]
}

missing_gid() {
  export NCCL_IB_GID_INDEX=9
  measure job 'a b' --sizes 1K -w 20 -n 1
  lines = 1 'warning: 2 of 2 ranks cannot use RDMA.*rxe0:1: the port has no GID 9'
}

# Root may lock any amount.
low_memlock() {
  measure su user -c 'ulimit -l 64 && oxccl bench --ranks 3 --hosts 3 --sizes 1K -w 20 -n 1'
  lines = 1 warning
  lines = 1 'warning: 3 of 3 ranks cannot use RDMA.*memlock limit of 64 KiB'
  [ "$rxe0" = 0 ]
  # Enough for one port of the four.
  measure su user -c 'ulimit -l 1500 && oxccl bench --ranks 2 --hosts 2 --sizes 8,2M -w 2 -n 1'
  lines -ge 1 'warning: cannot use RDMA with rank.*memlock limit of 1500 KiB'
  lines -le 2 warning
  [ "$rxe0" -gt 1000 ]
}

killed_peer() {
  job 'a b c' --sizes 256K -w 100000000 >/tmp/log 2>&1 &
  await 'rank 2: RDMA with rank .* is up'
  kill -9 "$(cat /tmp/last-rank)"
  wait
  lines -ge 1 'rank 0: warning: .*rank 2'
  lines -ge 1 'rank 1: warning: .*rank 2'
  lines = 2 '^oxccl: .*rank 2 exited'
}

shrink() {
  for victim in 0 1; do
    sample "survivors_shrink_and_go_on_when_rank_${victim}_is_killed_mid_call::hosts_a_b_c"
    [ $((rxe0 + rxe1)) -gt 100 ]
  done
}

# Starts a job that prints a line for each size that it has checked, and waits until both ends are on RDMA.
start_endless() {
  job "$1" --sizes "$(seq -s , 4 4 8000)" -w 10 -n 1 --json >/tmp/log 2>&1 &
  await 'channel 0 .* is up$' 2
}

assert_it_goes_on() {
  await '^{' $(($(grep -c '^{' /tmp/log) + 3))
  lines = 0 warning
}

# The sleeps in these two are the outages themselves.
stopped_peer() {
  export OXCCL_PEER_TIMEOUT=5 NCCL_IB_TIMEOUT=14
  start_endless 'a b'
  kill -STOP "$(cat /tmp/last-rank)"
  sleep 2
  kill -CONT "$(cat /tmp/last-rank)"
  assert_it_goes_on
  kill -STOP "$(cat /tmp/last-rank)"
  await '^oxccl: .*rank 1'
  kill -9 "$(cat /tmp/last-rank)"
  wait
  lines = 0 'RDMA connection broke'
  grep '^oxccl: ' /tmp/log
}

# Has cable$1 send to the hardware address that ends in $2. TCP is on loopback, and notices nothing.
aim() { /bin/ip neighbour replace "198.51.100.$((2 - $1))" lladdr "02:00:00:00:00:0$2" dev "cable$1"; }

dropped_packets() {
  /bin/ip link add cable0 address 02:00:00:00:00:02 type veth peer name cable1 address 02:00:00:00:00:04
  for end in 0 1; do
    echo 1 >/proc/sys/net/ipv4/conf/cable$end/accept_local
    ip address add 198.51.100.$((end + 1))/24 dev cable$end
    ip link set cable$end up
    rdma link add wired$end type rxe netdev cable$end
  done
  aim 0 4 && aim 1 2
  export NCCL_IB_HCA==wired0 OXCCL_PEER_TIMEOUT=5 NCCL_IB_TIMEOUT=14
  second=NCCL_IB_HCA==wired1
  start_endless 'a b'
  assert_it_goes_on
  aim 0 8 && aim 1 8
  sleep 2
  aim 0 4 && aim 1 2
  assert_it_goes_on
  [ "$(cat /sys/class/infiniband/wired?/ports/1/hw_counters/completer_retry_err | sort -n | tail -n 1)" -gt 0 ]
  aim 1 8
  await '^oxccl: .*rank . cannot be reached from rank .: their RDMA connection broke' 2
  wait
  grep '^oxccl: ' /tmp/log
}

# TCP still works, so only the queue pairs can tell. This is last, because it takes a device away.
broken_path() {
  export NCCL_IB_HCA==rxe1 NCCL_IB_TIMEOUT=14 OXCCL_PEER_TIMEOUT=5
  job 'a b' --sizes 64K -w 100000000 >/tmp/log 2>&1 &
  await 'is up$' 2
  ip address flush dev dummy1
  ip link set dummy1 down
  await '^oxccl: .*their RDMA connection broke' 2
  wait
  grep '^oxccl: ' /tmp/log
}

steps=$(cat /steps)
passed=0 failed=0
for step in ${steps:-bindings conformance layouts every_call properties behaviours two_devices unreachable \
  second_pair one_without disabled missing_gid low_memlock killed_peer shrink stopped_peer dropped_packets broken_path}; do
  echo "== $step (at $(cut -d. -f1 /proc/uptime) s)"
  : >/tmp/log
  # Not in a condition, where the shell would ignore -e.
  (set -e && $step)
  if [ $? = 0 ]; then
    passed=$((passed + 1))
  else
    failed=$((failed + 1))
    tail -n 80 /tmp/log
    echo "FAILED: $step"
  fi
done
echo "rdma: $passed passed, $failed failed"
poweroff -f
