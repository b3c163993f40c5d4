//! Lists tests, and runs each as a job of real processes.

mod board;
mod container;
mod fault;
mod job;
mod layout;
mod process;
mod rank;
mod transcript;

use std::process::ExitCode;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use container::{forbid_access_to_other_processes, unshared};
pub use fault::Fault;
use job::Job;
pub use layout::{Layout, namespaces};
use libtest_mimic::{Arguments, Trial};
pub use rank::Rank;
pub use transcript::Transcript;

use super::Memory;

const DEFAULT_SEED: u64 = 1;

/// A scenario, and the ranks that run it.
#[derive(Clone)]
pub struct Test {
    name: String,
    layout: Layout,
    scenario: Arc<dyn Fn(&Rank) + Send + Sync>,
}

impl Test {
    pub fn new(behaviour: &str, layout: Layout, scenario: impl Fn(&Rank) + Send + Sync + 'static) -> Self {
        Self { name: format!("{behaviour}::{}", layout.name()), layout, scenario: Arc::new(scenario) }
    }

    fn run(&self, memory: Memory, verbose: bool) -> Result<(), String> {
        let seed = setting("OXCCL_TEST_SEED").unwrap_or(DEFAULT_SEED);
        let usual = if memory == Memory::Gpu { 25 } else { 120 };
        let deadline = Duration::from_secs(setting("OXCCL_TEST_DEADLINE").unwrap_or(usual));
        let started = Instant::now();
        let output = Job::start(&self.name, self.layout, seed).finish(deadline);
        let output = output.map_err(|output| format!("with OXCCL_TEST_SEED={seed}: {output}"))?;
        if verbose {
            eprint!("[{:.1?}]\n{output}", started.elapsed());
        }
        Ok(())
    }
}

/// The value of an environment variable, if it is set.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name}={value} is not valid")))
}

/// For an event that wakes nobody. The job's deadline bounds the wait.
pub fn wait_until(mut has_happened: impl FnMut() -> bool) {
    while !has_happened() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn main(memory: Memory, mut tests: Vec<Test>) -> ExitCode {
    for test in tests.iter_mut().filter(|test| memory == Memory::Gpu && test.layout.is_remote()) {
        test.name.insert_str(0, "proxy_");
    }
    if layout::namespaces().is_some() {
        tests.retain(|test| test.layout.namespace(0).is_some());
    }
    if let Some(assignment) = job::Assignment::from_env() {
        let test = tests.iter().find(|test| test.name == assignment.test).expect("the test exists");
        rank::run_all(&assignment, memory, test.layout, &*test.scenario);
        return ExitCode::SUCCESS;
    }

    let mut arguments = Arguments::from_args();
    let mut absence = None;
    if memory == Memory::Gpu {
        // Jobs that run together take turns on the GPU, which slows all of them down many times.
        arguments.test_threads.get_or_insert(1);
        absence = oxccl_cuda::device_count().err().map(|cause| format!("no GPU: {cause}"));
    }
    let required = setting::<String>("OXCCL_TEST_GPU").inspect(|value| assert_eq!(value, "require")).is_some();
    let ignored = absence.is_some() && !required;
    if let (Some(reason), true) = (&absence, ignored) {
        eprintln!("the GPU tests are ignored, because there is {reason}");
    }

    let verbose = arguments.nocapture;
    let trial = |test: Test| {
        let absence = absence.clone();
        let name = test.name.clone();
        Trial::test(name, move || Ok(absence.map_or_else(|| test.run(memory, verbose), Err)?))
            .with_ignored_flag(ignored)
    };
    libtest_mimic::run(&arguments, tests.into_iter().map(trial).collect()).exit_code()
}
