//! Overlaps computing with an all-reduce: while a host stream averages one layer's gradients and applies them, the
//! caller computes the next layer's.
//!
//! ```sh
//! cargo build --release -p oxccl-cli -p oxccl --bins --example overlap
//! target/release/oxccl run -n 2 target/release/examples/overlap
//! ```

use std::time::Instant;

use oxccl::{Calls, Communicator, Op, Result, StreamBuffer};

const LAYERS: usize = 8;
const WEIGHTS: usize = 1 << 18;
const STEPS: usize = 5;
const LEARNING_RATE: f32 = 0.1;

fn main() -> Result<()> {
    let comm = Communicator::from_env()?;
    // So that neither run pays for the first use of the links.
    comm.all_reduce(&mut vec![0f32; WEIGHTS], Op::Avg)?;

    let start = Instant::now();
    let expected = train_in_turns(&comm)?;
    let in_turns = start.elapsed();
    let mut layers = train_overlapped(&comm)?;
    let overlapped = start.elapsed() - in_turns;

    for (weights, expected) in layers.iter_mut().zip(expected) {
        assert!(weights.wait()? == expected, "the two ways gave different weights");
    }
    if comm.rank() == 0 {
        println!("the same weights in {in_turns:.1?} in turns, and in {overlapped:.1?} overlapped");
    }
    Ok(())
}

fn train_in_turns(comm: &Communicator) -> Result<Vec<Vec<f32>>> {
    let (mut layers, mut gradients) = (vec![vec![1.0; WEIGHTS]; LAYERS], vec![0.0; WEIGHTS]);
    for _ in 0..STEPS {
        for weights in &mut layers {
            backward(comm.rank(), weights, &mut gradients);
            comm.all_reduce(&mut gradients, Op::Avg)?;
            weights.iter_mut().zip(&gradients).for_each(|(weight, gradient)| *weight -= LEARNING_RATE * gradient);
        }
    }
    Ok(layers)
}

fn train_overlapped(comm: &Communicator) -> Result<Vec<StreamBuffer<f32>>> {
    let stream = comm.add_host_streams(&[0])?[0];
    let buffers = |value| (0..LAYERS).map(|_| StreamBuffer::from(vec![value; WEIGHTS])).collect::<Vec<_>>();
    let (mut layers, mut gradients) = (buffers(1.0), buffers(0.0));
    for _ in 0..STEPS {
        for (weights, gradients) in layers.iter_mut().zip(&mut gradients) {
            // These wait only for this layer's work of the step before.
            backward(comm.rank(), weights.wait()?, gradients.wait()?);
            stream.all_reduce(&mut *gradients, Op::Avg)?;
            stream.reduce_local(gradients, weights, Op::pre_mul_sum(-LEARNING_RATE))?;
        }
    }
    stream.synchronize()?;
    Ok(layers)
}

/// Stands for a layer's backward pass on this rank's samples.
fn backward(rank: usize, weights: &[f32], gradients: &mut [f32]) {
    for (index, (weight, gradient)) in weights.iter().zip(gradients).enumerate() {
        *gradient = weight - ((index + rank) as f32).sin();
    }
}
