//! Trains on while a rank is killed and a new one joins.
//!
//! ```sh
//! cargo run -p oxccl --example elastic
//! ```
//!
//! The first process plays the cluster's scheduler: it starts three workers, kills rank 0 with `SIGKILL`, and starts
//! another when the survivors ask for one. The workers are told nothing of the kill.

use std::env;
use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::Duration;

use oxccl::{Calls, Communicator, Config, Op, UniqueId};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const RANKS: usize = 3;
const STEPS: u64 = 300;
/// How long the survivors train by themselves.
const STEPS_SHORT_HANDED: u64 = 50;
const BATCH: usize = 32;
const LEARNING_RATE: f32 = 0.1;
/// What the model has to learn.
const TRUTH: [f32; 4] = [1.5, -2.0, 0.25, 3.0];

fn main() -> Result<()> {
    match env::var("ELASTIC_RANK") {
        Ok(rank) => work(&env::var("ELASTIC_ID")?.parse()?, rank.parse()?),
        Err(_) => schedule(),
    }
}

#[derive(Default)]
struct Model {
    step: u64,
    weights: [f32; TRUTH.len()],
}

fn work(id: &UniqueId, rank: usize) -> Result<()> {
    // A newcomer joins as any rank does.
    let mut comm = Communicator::join(id, rank, RANKS, &Config::from_env()?)?;
    let mut model = Model::default();
    while let Err(error) = train(&mut comm, &mut model) {
        if error.culprits().is_empty() {
            return Err(error.into());
        }
        println!("rank {} at step {}: {error}", comm.rank(), model.step);
        // If another rank dies meanwhile, the first try names it, and the second leaves it out too.
        comm = comm.shrink(None).or_else(|_| comm.shrink(None))?;
    }

    let mut all = vec![0.0; TRUTH.len() * comm.size()];
    comm.all_gather((&model.weights, &mut all))?;
    let has_learned = model.weights.iter().zip(TRUTH).all(|(weight, truth)| (weight - truth).abs() < 0.01);
    if !has_learned || all != model.weights.repeat(RANKS) {
        return Err(format!("the ranks hold {all:?}, but all {RANKS} should hold about {TRUTH:?}").into());
    }
    Ok(())
}

/// To the last step, or until a call fails.
fn train(comm: &mut Communicator, model: &mut Model) -> oxccl::Result<()> {
    // The call that failed may have ended well on some ranks, which are then a step ahead.
    model.share(comm)?;
    let regrow_at = (model.step + STEPS_SHORT_HANDED).min(STEPS - 1);
    while model.step < STEPS {
        if comm.size() < RANKS && model.step >= regrow_at {
            let id = (comm.rank() == 0).then(|| comm.unique_id()).transpose()?;
            id.inspect(|id| println!("wanted {} {id}", comm.size()));
            *comm = comm.grow(comm.size() + 1, id.as_ref())?;
            model.share(comm)?;
        }
        // A failed call leaves its output undefined, so the model changes only after one has succeeded.
        let mut sums = model.gradients_and_loss(comm.rank());
        comm.all_reduce(&mut sums, Op::Avg)?;
        model.weights.iter_mut().zip(sums).for_each(|(weight, gradient)| *weight -= LEARNING_RATE * gradient);
        model.step += 1;
        if comm.rank() == 0 && model.step.is_multiple_of(25) {
            println!("step {:3} on {} ranks: loss {:.2e}", model.step, comm.size(), sums[TRUTH.len()]);
        }
    }
    Ok(())
}

impl Model {
    /// Gives every rank the model of rank 0.
    fn share(&mut self, comm: &Communicator) -> oxccl::Result<()> {
        let (mut step, mut weights) = ([self.step], self.weights);
        comm.broadcast(&mut step, 0)?;
        comm.broadcast(&mut weights, 0)?;
        *self = Self { step: step[0], weights };
        Ok(())
    }

    /// Of a linear model, on samples that no other rank or step has.
    fn gradients_and_loss(&self, rank: usize) -> [f32; TRUTH.len() + 1] {
        // In place of a real model's work.
        sleep(Duration::from_millis(5));
        let mut random = self.step << 16 | rank as u64;
        let mut sums = [0.0; _];
        for _ in 0..BATCH {
            let sample = TRUTH.map(|_| {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (random >> 40) as f32 / (1 << 23) as f32 - 1.0
            });
            let error: f32 = (0..TRUTH.len()).map(|at| (self.weights[at] - TRUTH[at]) * sample[at]).sum();
            let terms = sample.into_iter().chain([error]);
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += error * term / BATCH as f32);
        }
        sums
    }
}

fn schedule() -> Result<()> {
    let id = UniqueId::local()?.to_string();
    let mut victim = worker(&id, "0")?.stdout(Stdio::piped()).spawn()?;
    let mut workers = vec![worker(&id, "1")?.stdout(Stdio::piped()).spawn()?, worker(&id, "2")?.spawn()?];

    let mut said = lines(&mut victim);
    said.by_ref().inspect(|line| println!("{line}")).find(|line| line.starts_with("step  50"));
    println!("scheduler: killing rank 0");
    victim.kill()?;
    victim.wait()?;

    // Rank 1 is rank 0 from now on.
    for line in lines(&mut workers[0]) {
        match line.strip_prefix("wanted ").and_then(|rest| rest.split_once(' ')) {
            Some((rank, id)) => {
                println!("scheduler: starting a new rank {rank}");
                workers.push(worker(id, rank)?.spawn()?);
            }
            None => println!("{line}"),
        }
    }
    let endings = workers.iter_mut().map(Child::wait).collect::<io::Result<Vec<_>>>()?;
    if endings.len() != RANKS || !endings.iter().all(ExitStatus::success) {
        return Err(format!("{RANKS} workers should have succeeded: {endings:?}").into());
    }
    println!("two survivors and a newcomer have learned the same weights");
    Ok(())
}

/// The ID is a secret, so it goes in the environment: anyone can read a command line.
fn worker(id: &str, rank: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env("ELASTIC_ID", id).env("ELASTIC_RANK", rank);
    Ok(command)
}

fn lines(worker: &mut Child) -> impl Iterator<Item = String> + use<> {
    worker.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines().map_while(io::Result::ok))
}
