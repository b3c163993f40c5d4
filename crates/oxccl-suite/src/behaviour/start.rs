//! Joining and splitting.

use std::{fs, thread};

use oxccl::{Algorithm, Calls, Communicator, Config, Device, Error, GpuWait};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{List, assert_works, assert_works_on, scenarios};
use crate::harness::Layout::{Hosts, Mixed, Processes, Threads};
use crate::harness::Rank;

pub fn add_to(list: &mut List) {
    let everywhere = scenarios![
        a_split_sorts_ranks_by_color_and_key,
        a_split_can_be_split_and_outlives_its_parent,
        differing_settings_fail_start_up_on_every_rank,
        a_gpu_that_is_not_there_is_named,
    ];
    list.add("communicators_form_as_asked_or_say_why_not", &[Mixed(&[3, 2]), Hosts("abcab")], everywhere);
    list.add_for_host(&[Threads(5), Processes(5), Hosts("a b a c b")], everywhere);
    list.add_for_host(
        &[Threads(2), Processes(2), Hosts("a b")],
        scenarios![abort_frees_a_split, a_split_names_a_member_that_has_left],
    );
    list.add_for_host(&[Threads(1)], scenarios![threads_that_cannot_start_are_an_error]);
    list.add_for_host(&[Threads(32), Mixed(&[32, 32])], scenarios![many_threads_join_with_the_usual_descriptor_limit]);
}

/// Checks which ranks of the job `comm` has, in order, and that it works. All ranks of the job call this.
#[track_caller]
fn assert_members(rank: &Rank, comm: Option<&Communicator>, expected: &[u64]) {
    // No communicator is still starting while a kernel of another waits.
    rank.meet();
    let mut members = vec![0; comm.map_or(0, Communicator::size)];
    if let Some(comm) = comm {
        comm.all_gather((&[rank.rank as u64], &mut members)).unwrap();
        assert_eq!(members[comm.rank()], rank.rank as u64);
        let hosts: Vec<usize> = members.iter().map(|&member| rank.hosts[member as usize]).collect();
        let before = hosts[..comm.rank()].iter().filter(|&&host| host == rank.hosts[rank.rank]);
        assert_eq!(comm.local_rank(), before.count());
        assert_works_on(rank, comm, hosts);
    }
    assert_eq!(members, expected);
    rank.meet();
}

fn a_split_sorts_ranks_by_color_and_key(rank: &Rank) {
    let (comm, me) = (rank.join(), rank.rank);
    let color = [Some(0), Some(u32::MAX), None, Some(u32::MAX), Some(0)][me];
    let reversed = comm.split(color, -(me as i64)).unwrap();
    assert_members(rank, reversed.as_ref(), [&[4, 0][..], &[3, 1], &[], &[3, 1], &[4, 0]][me]);
    // The same color again is another communicator, and equal keys keep the parent's order.
    let tied = comm.split(Some(0), [i64::MAX, 7, 7, i64::MIN, 7][me]).unwrap();
    assert_members(rank, tied.as_ref(), &[3, 1, 2, 4, 0]);
    assert_members(rank, comm.split(None, 0).unwrap().as_ref(), &[]);
    assert_members(rank, Some(&comm), &[0, 1, 2, 3, 4]);
}

fn a_split_can_be_split_and_outlives_its_parent(rank: &Rank) {
    let (comm, me) = (rank.join(), rank.rank);
    let half = comm.split(Some(me as u32 % 2), 0).unwrap().unwrap();
    let quarter = half.split(Some(half.rank() as u32 % 2), 0).unwrap();
    assert_eq!(half.cuda_device(), comm.cuda_device());
    drop(comm);
    assert_members(rank, Some(&half), [&[0, 2, 4][..], &[1, 3]][me % 2]);
    drop(half);
    assert_members(rank, quarter.as_ref(), [&[0, 4][..], &[1], &[2], &[3], &[0, 4]][me]);
}

/// The collective with which a split for color 0 begins, without the meeting that follows it.
fn begin_split(comm: &Communicator) {
    comm.all_gather(&mut [0i64; 4]).unwrap();
}

fn abort_frees_a_split(rank: &Rank) {
    for waiter in 0..2 {
        let comm = rank.join();
        thread::scope(|threads| {
            if rank.rank == waiter {
                threads.spawn(|| assert_eq!(comm.split(Some(0), 0).unwrap_err(), Error::Aborted));
                rank.meet();
                comm.abort();
            } else {
                begin_split(&comm);
                rank.meet();
            }
        });
        rank.meet();
    }
}

fn a_split_names_a_member_that_has_left(rank: &Rank) {
    for leaver in 0..2 {
        let comm = rank.join();
        if rank.rank == leaver {
            begin_split(&comm);
        } else {
            let result = comm.split(Some(0), 0);
            assert!(matches!(result, Err(Error::Gone { rank, .. }) if rank == leaver), "{result:?}");
        }
    }
}

fn differing_settings_fail_start_up_on_every_rank(rank: &Rank) {
    let assert_fails = |change: fn(&mut Config), values: [&str; 2]| {
        let mut config = rank.config();
        (config.algorithms, config.gpu_wait) = (Default::default(), None);
        if rank.rank == 3 {
            change(&mut config);
        }
        let result = rank.try_join(&config);
        let Err(Error::StartUp { ranks, reason, .. }) = result else { panic!("{result:?}") };
        assert!(ranks == [3] && values.iter().all(|value| reason.contains(value)), "{ranks:?}: {reason}");
    };
    assert_fails(|config| config.algorithms = Algorithm::Ring.into(), ["OXCCL_ALGO=auto", "OXCCL_ALGO=ring"]);
    assert_fails(|config| config.gpu_wait = Some(GpuWait::Poll), ["OXCCL_GPU_WAIT=auto", "OXCCL_GPU_WAIT=poll"]);
    let other_device = |config: &mut Config| {
        config.device = if config.device == Device::Cpu { Device::Cuda(0) } else { Device::Cpu };
    };
    assert_fails(other_device, ["device=cpu", "device=cuda"]);
}

/// Without a driver or any GPU this asks for the first, and otherwise for one past the last.
fn a_gpu_that_is_not_there_is_named(rank: &Rank) {
    let (ordinal, cause) = match oxccl_cuda::device_count() {
        Ok(count) => (count, format!("no CUDA device {count}")),
        Err(cause) => (0, cause.to_string()),
    };
    let error = rank.try_join(&rank.config().with_device(Device::Cuda(ordinal))).unwrap_err();
    assert!(error.to_string().contains(&cause), "`{error}` lacks `{cause}`");
    assert_works(rank, &rank.join());
}

fn limit(resource: Resource, most: u64) {
    setrlimit(resource, Rlimit { current: Some(most), ..getrlimit(resource) }).unwrap();
}

fn threads_that_cannot_start_are_an_error(rank: &Rank) {
    let config = rank.config();
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    // Room for two stacks, and half of a third.
    limit(Resource::As, pages * rustix::param::page_size() as u64 + (5 << 20));
    for ranks in [0, usize::MAX] {
        let result = Communicator::threads(ranks, &config);
        assert!(matches!(result, Err(Error::InvalidArgument { .. })), "{result:?}");
    }
    let result = Communicator::threads(64, &config);
    assert!(matches!(result, Err(Error::System { action: "start a thread for each rank", .. })), "{result:?}");
}

fn many_threads_join_with_the_usual_descriptor_limit(rank: &Rank) {
    limit(Resource::Nofile, 1024);
    assert_works(rank, &rank.join());
}
