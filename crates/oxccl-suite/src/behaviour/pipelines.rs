//! A pipeline on GPU streams. Host memory is tested beside the pipeline itself.

use std::marker::PhantomData;

use oxccl::cuda::RawStream;
use oxccl::{Buffer, BufferMut, Element, Error, Peer, Pipeline, View, World, f16};

use super::{LONG, List, scenarios};
use crate::arena::Arena;
use crate::harness::Layout::{Hosts, Threads};
use crate::harness::Rank;
use crate::queue::Queue;

pub fn add_to(list: &mut List) {
    list.add("pipelines_run_on_streams", &[Threads(3), Hosts("abc")], scenarios![typed_batches_pass_every_stage]);
}

/// [`LONG`] elements in GPU memory.
struct Tensor<T>(Arena, PhantomData<T>);

// SAFETY: the arena is GPU memory for that many elements, and belongs to the tensor.
unsafe impl<T: Element> Buffer<RawStream> for Tensor<T> {
    type Element = T;

    fn view<'a>(&'a self, _: &'a RawStream) -> View<'a> {
        View::new(self.0.address, LONG)
    }
}

// SAFETY: as above.
unsafe impl<T: Element> BufferMut<RawStream> for Tensor<T> {
    fn view_mut<'a>(&'a mut self, _: &'a RawStream) -> View<'a> {
        View::new(self.0.address, LONG)
    }
}

fn typed_batches_pass_every_stage(rank: &Rank) {
    let config = rank.config();
    let pipeline = Pipeline::join(&rank.next_id(&config), World::new(rank.rank, 1, rank.ranks).unwrap(), &config);
    let pipeline = &pipeline.unwrap();
    pass::<f16>(rank, pipeline);
    pass::<f32>(rank, pipeline);
    pass::<u8>(rank, pipeline);
    pass::<i32>(rank, pipeline);
}

fn pass<T: Element>(rank: &Rank, pipeline: &Pipeline) {
    let Queue::Gpu(_, stream) = &rank.queue else { unreachable!("this is listed for the GPU alone") };
    let batch: Vec<u8> = (0..LONG * size_of::<T>()).map(|at| (at % 251) as u8).collect();
    let mut tensor = Tensor::<T>(Arena::private(&rank.queue, batch.len()), PhantomData);
    tensor.0.write(0, &if rank.rank == 0 { batch.clone() } else { vec![0; batch.len()] });
    rank.meet();

    let received = pipeline.on(stream).recv(&mut tensor, Peer::Previous);
    let sent = pipeline.on(stream).send(&tensor, Peer::Next);
    for (outcome, is_past_the_end) in [(received, rank.rank == 0), (sent, rank.rank + 1 == rank.ranks)] {
        assert!(if is_past_the_end { matches!(outcome, Err(Error::Refused { .. })) } else { outcome.is_ok() });
    }
    rank.queue.drain();
    rank.meet();
    pipeline.communicator().check().unwrap();
    assert!(tensor.0.read(0, batch.len()) == batch);
}
