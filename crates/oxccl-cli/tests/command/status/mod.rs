//! `oxccl status` against real jobs.

mod access;
mod scripts;
mod world;

use rustix::process::Signal;
use serde_json::{Value, json};

use self::world::{Job, assert_shows, await_job, jobs, on_own_host, status};
use crate::running::text;

/// A field of each rank of the largest communicator.
fn each(job: &Value, field: &str) -> Value {
    job["communicators"][0]["ranks"].as_array().into_iter().flatten().map(|rank| rank[field].clone()).collect()
}

fn awaited(job: &Value) -> Value {
    job["awaited"].as_array().unwrap().iter().map(|place| place["rank"].clone()).collect()
}

const ONE_HOST: [&str; 3] = [""; 3];
const TWO_HOSTS: [&str; 3] = ["OXCCL_HOSTID=a", "OXCCL_HOSTID=a", "OXCCL_HOSTID=b"];

#[test]
fn no_job_is_no_error_but_a_pid_without_one_is() {
    on_own_host(|| {
        assert_shows(&status(""), 0, &["No job that has finished start-up is running on this host."]);
        let ended = status("--json");
        assert_eq!((ended.code, text(&ended)), (Some(0), ""));
        let _alone = Job::start("idle", 1);
        assert_shows(&status("--pid 1"), 2, &["process 1 is in no job"]);
        let _job = Job::start("idle", 2);
        assert_shows(&status("--pid 4000000 --json"), 2, &["process 4000000 is in no job"]);
        for pid in ["0", "x", "-1", "99999999999"] {
            assert_shows(&status(&format!("--pid={pid}")), 2, &["invalid value"]);
        }
    });
}

#[test]
fn a_healthy_job_has_every_field_that_programs_rely_on() {
    on_own_host(|| {
        let job = Job::start("steady", 2);
        let seen = await_job("", |seen| seen["state"] == "running" && each(seen, "calls")[1].as_u64() > Some(0));
        let pids = json!([job.pid(0), job.pid(1)]);
        assert_eq!((each(&seen, "pid"), each(&seen, "local_pid")), (pids.clone(), pids));
        assert_eq!([&seen["ranks"], &seen["hosts"], &seen["waiting_s"]], [&json!(2), &json!(1), &Value::Null]);

        let fields = |object: &Value| object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
        let (communicator, rank) = (&seen["communicators"][0], &seen["communicators"][0]["ranks"][1]);
        assert_eq!(fields(&seen), "awaited communicators cycle hosts processes ranks starved state uid waiting_s");
        assert_eq!(fields(&seen["processes"][0]), "command pid trouble");
        assert_eq!(fields(communicator), "failure id ranks size stragglers");
        assert_eq!(fields(&rank["last_call"]), "number text");
        assert_eq!(
            fields(rank),
            "calls calls_waited calls_waited_long failure gpu host last_call local_pid pid rank since_call_s state waited_s waits waits_in waits_seen"
        );
        assert_shows(&status(""), 0, &["State: running", "Size: 2 ranks on 1 host", "all_reduce"]);
    });
}

#[test]
fn a_late_rank_is_named_with_its_host_and_last_call() {
    on_own_host(|| {
        for (hosts, count) in [(ONE_HOST, 1), (TWO_HOSTS, 2)] {
            let job = Job::start_through("late", &hosts);
            let seen = await_job("", |seen| each(seen, "state") == json!(["waiting", "waiting", "running"]));
            assert_eq!(
                (&seen["state"], &seen["hosts"], awaited(&seen)),
                (&json!("waiting"), &json!(count), json!([2]))
            );
            assert_eq!(each(&seen, "last_call")[2]["number"], 1);
            let wait = &each(&seen, "waits")[0][0];
            assert!(wait["call"]["number"] == 2 && wait["blocks"] == true && wait["waiting_s"].as_f64() >= Some(1.0));
            let host = each(&seen, "host")[2].as_str().unwrap().to_owned();
            assert!(count == 1 || host == "b", "{host}");
            let blame = format!("Rank 2 (pid {} on {host}) is late", job.pid(2));
            assert_shows(&status(&format!("--pid {}", job.pid(0))), 0, &["State: waiting for", &blame, "for rank 2"]);
        }
    });
}

#[test]
fn two_communicators_entered_in_opposite_orders_are_a_cycle() {
    on_own_host(|| {
        for hosts in [&ONE_HOST[1..], &TWO_HOSTS[1..]] {
            let _job = Job::start_through("cycle", hosts);
            let seen = await_job("", |seen| seen["state"] == "deadlocked");
            let [first, second] = &seen["cycle"].as_array().unwrap()[..] else { panic!("{seen}") };
            assert!(first["communicator"] != second["communicator"] && first["rank"] != second["rank"], "{seen}");
            assert_shows(
                &status(""),
                1,
                &["State: deadlocked", "in a cycle", "waits for rank 0", "waits for rank 1", "waits in"],
            );
        }
    });
}

#[test]
fn a_stopped_rank_is_described_by_the_others() {
    on_own_host(|| {
        for hosts in [ONE_HOST, TWO_HOSTS] {
            // Either survivor may speak for it later, and keeps word from another host only of a rank that it awaited.
            let job = Job::start_through("hesitant", &hosts);
            await_job("", |seen| each(seen, "state") == json!(["waiting", "waiting", "silent"]));
            job.0[2].signal(Signal::CONT);
            await_job("", |seen| each(seen, "calls")[2].as_u64() > Some(50));
            job.0[2].signal(Signal::STOP);
            let pid = format!("--pid {}", job.pid(2));
            let seen = await_job(&pid, |seen| each(seen, "state") == json!(["waiting", "waiting", "silent"]));
            assert_eq!((awaited(&seen), &each(&seen, "local_pid")[2]), (json!([2]), &json!(job.pid(2))));
            let stopped = format!("Process {} is stopped by a signal", job.pid(2));
            assert_shows(&status(&pid), 0, &["DOES NOT ANSWER last heard: call", &stopped]);

            job.0[..2].iter().for_each(|process| process.signal(Signal::STOP));
            await_job(&pid, |seen| seen["state"] == "unknown" && seen["processes"].as_array().unwrap().len() == 3);
            assert_shows(&status(""), 1, &["State: does not answer", "Each of processes"]);
            job.0.iter().for_each(|process| process.signal(Signal::CONT));
            await_job(&pid, |seen| seen["state"] == "running");
        }
    });
}

#[test]
fn the_pid_of_a_killed_rank_still_finds_its_job() {
    on_own_host(|| {
        let _other = Job::start("idle", 2);
        for hosts in [ONE_HOST, TWO_HOSTS] {
            let job = Job::start_through("steady", &hosts);
            let pid = format!("--pid {}", job.pid(2));
            // Perhaps before any other host has had its bulletin.
            job.0[2].signal(Signal::KILL);
            let seen = await_job(&pid, |seen| each(seen, "state") == json!(["failed", "failed", "exited"]));
            assert!(hosts == ONE_HOST || each(&seen, "host") == json!(["a", "a", "b"]), "{seen}");
            assert_shows(
                &status(&pid),
                1,
                &["State: failed", "has failed:", "rank 2 exited", &format!("{} EXITED", job.pid(2))],
            );
        }
    });
}

#[test]
fn a_mismatch_is_shown_while_the_communicator_is_kept() {
    on_own_host(|| {
        let _job = Job::start("mismatch", 2);
        await_job("", |seen| seen["state"] == "failed");
        assert_shows(&status(""), 1, &["rank 0 passed 100 elements to all_reduce, rank 1 passed 99"]);
    });
}

#[test]
fn the_straggler_is_named() {
    on_own_host(|| {
        let job = Job::start("slow", 3);
        await_job("", |seen| {
            seen["communicators"][0]["stragglers"] == json!([1]) && each(seen, "calls")[0].as_u64() > Some(80)
        });
        assert_shows(&status(""), 0, &[&format!("Rank 1 (pid {} on", job.pid(1)), "is a straggler", "STRAGGLER"]);
    });
}

#[test]
fn like_ranks_share_a_row_unless_all_are_asked_for() {
    on_own_host(|| {
        let _job = Job::start("threads", 1);
        let is_waiting =
            |seen: &Value| each(seen, "state").as_array().unwrap().iter().filter(|s| *s == "waiting").count();
        assert_eq!(awaited(&await_job("", |seen| is_waiting(seen) == 11)), json!([5]));
        let rows = |words| {
            let ended = status(words);
            let table = text(&ended).lines().skip_while(|line| !line.starts_with("RANK")).skip(1);
            table.map(|line| line.split(' ').next().unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(rows(""), ["0-4", "5", "6-11"]);
        assert_eq!(rows("--all").len(), 12);
    });
}

#[test]
fn two_jobs_are_listed_and_a_rank_or_a_launcher_picks_one() {
    on_own_host(|| {
        let (first, second) = (Job::start("idle", 2), Job::launch("", "idle", 3, "\x1b[2J\u{9b}\n"));
        assert_shows(&status(""), 0, &["PIDS UID RANKS HOSTS STATE COMMAND", " 2 1 running", " 3 1 running"]);
        let sizes = |words: &str| jobs(&status(words)).iter().map(|job| job["ranks"].clone()).collect::<Value>();
        assert_eq!(sizes("--json"), json!([2, 3]));
        assert_eq!(sizes(&format!("--json --pid {}", first.pid(1))), json!([2]));

        let launcher = format!("--all --pid {}", second.pid(0));
        assert_shows(&status(&launcher), 0, &["Size: 3 ranks", r"--skip \u001b[2J\u009b\u000a"]);
        let ended = status(&format!("--json {launcher}"));
        assert!(!text(&ended).trim_end().contains(char::is_control));
        assert!(jobs(&ended)[0]["processes"][0]["command"].as_str().unwrap().ends_with("\x1b[2J\u{9b}\n"));
    });
}
