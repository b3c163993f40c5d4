//! The choice of algorithm changes no bit, and the user is told of it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use oxccl::{
    Algorithm, Algorithms, Calls, Communicator, Config, DataType, Kind, LogLevel, LogSink, NetworkSpeed, Op, RawCall,
};
use oxccl_reference::Call;

use super::{LONG, List, SHORT, scenarios};
use crate::case::Case;
use crate::harness::Layout::{Hosts, Processes, Separated};
use crate::harness::Rank;
use crate::property::Choice;

/// Elements of bf16 in the start that all counts share, and in the longest call.
const PREFIX: usize = 300;
const LONGEST: usize = 1 << 20;

pub fn add_to(list: &mut List) {
    let prefix = scenarios![a_prefix_has_the_same_bits_on_both_sides_of_every_switch];
    let repeat = scenarios![without_the_promise_all_ranks_get_the_same_bits_run_after_run];
    list.add("the_choice_changes_no_bit", &[Hosts("abcabd")], &[prefix, repeat].concat());
    list.add_for_host(&[Hosts("a a b b"), Hosts("a a a b"), Hosts("a b c d")], &[prefix, repeat].concat());
    list.add_for_host(&[Separated("aaa")], repeat);
    list.add_for_host(&[Processes(4), Hosts("a a b c")], scenarios![a_stretch_has_the_same_bits_at_any_offset]);
    list.add_for_host(
        &[Hosts("a a b b"), Hosts("a b c d e")],
        scenarios![asking_for_a_tree_as_nccl_users_do_keeps_the_bits],
    );
    let logs = scenarios![the_log_names_the_choice_and_its_reason, a_high_price_of_same_bits_is_told_once];
    list.add_for_host(&[Hosts("abcd")], logs);
}

fn network(microseconds: u64, gigabits: u64) -> Option<NetworkSpeed> {
    Some(NetworkSpeed::new(Duration::from_micros(microseconds), gigabits * 1_000_000_000))
}

fn sum(rank: &Rank, count: usize) -> Case {
    Case::collective(Kind::AllReduce, DataType::Bf16, rank.ranks, count)
}

fn algorithm(comm: &Communicator, count: usize) -> Algorithm {
    let mut call = RawCall::new(Kind::AllReduce, DataType::Bf16);
    call.count = count;
    comm.algorithm(&call)
}

/// Counts that double, since an algorithm has switches of its own.
fn ladder() -> Vec<usize> {
    (0..).map(|rung| PREFIX << rung).take_while(|&count| count <= LONGEST).collect()
}

/// The counts on both sides of each change of algorithm.
fn switches(comm: &Communicator) -> Vec<usize> {
    let mut counts = Vec::new();
    for rungs in ladder().windows(2) {
        let mut below = rungs[0];
        while algorithm(comm, below) != algorithm(comm, rungs[1]) {
            let mut above = rungs[1];
            while above - below > 1 {
                let middle = below.midpoint(above);
                *if algorithm(comm, middle) == algorithm(comm, below) { &mut below } else { &mut above } = middle;
            }
            counts.extend([below, above]);
            below = above;
        }
    }
    counts
}

fn assert_same_prefix(rank: &Rank, comm: &Communicator, counts: &[usize]) {
    let prefix: Call = rank.stage(sum(rank, PREFIX)).case.call;
    for &count in counts {
        let staged = rank.stage(sum(rank, count));
        rank.meet_threads();
        staged.run(comm).unwrap();
        let verdict = prefix.check_output(rank.rank, &staged.output().unwrap()[..2 * PREFIX]);
        assert_eq!(verdict, Ok(()), "the start of {count} elements under {}", algorithm(comm, count));
    }
    rank.meet();
}

fn a_prefix_has_the_same_bits_on_both_sides_of_every_switch(rank: &Rank) {
    let mut switches_seen = 0;
    for speed in [None, network(2, 100), network(50, 1), network(500, 10)] {
        let mut config = rank.config();
        config.network = speed;
        let comm = rank.try_join(&config).unwrap();
        let switches = switches(&comm);
        switches_seen += switches.len();
        assert_same_prefix(rank, &comm, &[ladder(), switches].concat());
    }
    assert!(switches_seen > 0, "the algorithm never changed");
}

fn a_stretch_has_the_same_bits_at_any_offset(rank: &Rank) {
    let (comm, staged) = (rank.join(), rank.stage(sum(rank, PREFIX)));
    for count in [ladder(), switches(&comm)].concat() {
        // These fall in the slices of different ranks, and across their borders.
        for offset in (0..=5).map(|fifth| (count - PREFIX) * fifth / 5) {
            let (mut buffer, stretch) = (vec![0u16; count], 2 * offset..2 * (offset + PREFIX));
            // SAFETY: these are the buffer's bytes, and it is used only through them.
            let bytes = unsafe { std::slice::from_raw_parts_mut(buffer.as_mut_ptr().cast::<u8>(), 2 * count) };
            staged.case.call.fill_input(rank.rank, &mut bytes[stretch.clone()]);
            let mut call = staged.raw();
            (call.output, call.count) = (bytes.as_mut_ptr(), count);
            call.input = call.output;
            // SAFETY: the buffer has `count` elements, and the call blocks.
            unsafe { comm.raw(&call) }.unwrap();
            let verdict = staged.case.call.check_output(rank.rank, &bytes[stretch]);
            assert_eq!(verdict, Ok(()), "at {offset} of {count} elements under {}", algorithm(&comm, count));
        }
    }
}

fn asking_for_a_tree_as_nccl_users_do_keeps_the_bits(rank: &Rank) {
    // SAFETY: the process has one rank, and its only other thread is waiting for this one.
    unsafe { std::env::set_var("NCCL_ALGO", "allreduce:tree") };
    let comm = rank.join();
    assert!(ladder().into_iter().all(|count| algorithm(&comm, count) == Algorithm::Tree));
    assert_same_prefix(rank, &comm, &ladder());
}

fn without_the_promise_all_ranks_get_the_same_bits_run_after_run(rank: &Rank) {
    for choice in Choice::all().filter(|choice| !choice.keeps_the_promise() && choice.affects(Kind::AllReduce)) {
        rank.note(format_args!("{choice:?}"));
        let mut config = rank.config();
        choice.configure(&mut config);
        let mut digests = Vec::new();
        for _run in 0..2 {
            let comm = rank.try_join(&config).unwrap();
            for _call in 0..2 {
                let mut hasher = DefaultHasher::new();
                for count in [SHORT, 5001, 3 * LONG] {
                    let staged = rank.stage(sum(rank, count));
                    rank.meet_threads();
                    staged.run(&comm).unwrap();
                    staged.output().unwrap().hash(&mut hasher);
                }
                let mut of_all = vec![0; rank.ranks];
                comm.all_gather((&[hasher.finish()], &mut of_all)).unwrap();
                digests.push(of_all);
            }
            rank.meet();
        }
        assert!(digests.concat().iter().all(|&digest| digest == digests[0][0]), "{choice:?}: {digests:x?}");
    }
}

type Lines = Arc<Mutex<Vec<String>>>;

/// Sends the log, up to `level`, to a list.
fn record(config: &mut Config, level: LogLevel) -> Lines {
    let lines = Lines::default();
    let written = Arc::clone(&lines);
    config.log_level = level;
    config.log_sink = Some(LogSink::new(move |_, _, line| written.lock().unwrap().push(line.into())));
    lines
}

/// The lines of all ranks together that have all of `words`.
fn count_lines(comm: &Communicator, lines: &Lines, words: &[&str]) -> u64 {
    let has_all = |line: &&String| words.iter().all(|word| line.contains(word));
    let mut count = [lines.lock().unwrap().iter().filter(has_all).count() as u64];
    comm.all_reduce(&mut count, Op::Sum).unwrap();
    count[0]
}

fn the_log_names_the_choice_and_its_reason(rank: &Rank) {
    for (choice, reason) in [(Choice::Automatic, "predicted"), (Choice::Named(Algorithm::Ring), "allowed")] {
        for count in [SHORT, LONGEST] {
            let mut config = rank.config();
            choice.configure(&mut config);
            let lines = record(&mut config, LogLevel::Info);
            let comm = rank.try_join(&config).unwrap();
            lines.lock().unwrap().clear();
            let staged = rank.stage(sum(rank, count));
            (0..3).for_each(|_| staged.run(&comm).unwrap());
            // The runners-up follow a semicolon.
            lines.lock().unwrap().iter_mut().for_each(|line| line.truncate(line.find(';').unwrap_or(line.len())));
            lines.lock().unwrap().retain(|line| !line.contains("OXCCL_REPRODUCIBLE"));
            let words = ["all_reduce", algorithm(&comm, count).name(), reason];
            assert_eq!(count_lines(&comm, &lines, &words), 1, "{words:?} in {lines:#?}");
        }
    }
}

/// On a slow network, wide partial sums of fp8 cost what a ring saves.
fn a_high_price_of_same_bits_is_told_once(rank: &Rank) {
    for (reproducible, data_type, notices) in
        [(true, DataType::F8E4M3, 1), (false, DataType::F8E4M3, 0), (true, DataType::U8, 0)]
    {
        let mut config = rank.config();
        (config.reproducible, config.network) = (reproducible, network(10, 1));
        config.algorithms = Algorithms::default().with(Kind::AllReduce, &[Algorithm::Ring, Algorithm::Butterfly]);
        let lines = record(&mut config, LogLevel::Warn);
        let comm = rank.try_join(&config).unwrap();
        for count in [LONGEST, 2 * LONGEST, LONGEST] {
            rank.stage(Case::collective(Kind::AllReduce, data_type, rank.ranks, count)).run(&comm).unwrap();
        }
        assert_eq!(count_lines(&comm, &lines, &["OXCCL_REPRODUCIBLE=0"]), notices, "{data_type}: {lines:#?}");
    }
}
