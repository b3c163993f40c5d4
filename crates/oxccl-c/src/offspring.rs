//! Communicators that come from another: split, shrink and grow. They have its device and its settings.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl::{Communicator, Error, UniqueId};

use crate::comm::{Comm, Phase};
use crate::errand::Errand;
use crate::failure::{Code, Failure, Outcome};
use crate::handles::Handle;
use crate::options::{self, CommOptions};
use crate::pointer::{In, Out, Place, natural};
use crate::start::{self, Id};
use crate::{group, life};

const NO_COLOR: c_int = -1;
const SHRINK_ABORT: c_int = 1;

/// A communicator that is yet to be made, and has no handle until then.
struct Child {
    parent: Arc<Comm>,
    engine: Arc<Communicator>,
    is_revoked: bool,
    place: Place<Handle>,
    blocks: bool,
}

impl Child {
    fn of(parent: Handle, out: Out<Handle>, options: In<CommOptions>) -> Outcome<Self> {
        let (place, parent) = (out.place("newcomm")?, parent.find()?);
        place.set(Handle::NULL);
        let (blocks, (engine, phase)) = (options::of_comm(options, parent.blocks)?.1, parent.idle()?);
        match phase {
            Phase::Working | Phase::Revoked => {
                Ok(Self { parent, engine, is_revoked: phase == Phase::Revoked, place, blocks })
            }
            _ => Err(phase.refusal()),
        }
    }

    fn make(
        self,
        make: impl FnOnce(&Communicator, &AtomicBool) -> oxccl::Result<Option<Communicator>> + Send + 'static,
    ) -> Outcome<Code> {
        let Self { parent, engine, place, blocks, .. } = self;
        let busy = Arc::clone(&parent);
        let work = move || {
            let made = make(&engine, &parent.aborted);
            if engine.check().is_err() {
                // Its threads are filling their outputs with 0xFF, which must not land on the child's results.
                engine.finish_host_streams().ok();
            }
            let Some(engine) = made? else { return Ok(()) };
            let child = Comm::new(engine.rank(), engine.size(), parent.device.clone(), blocks);
            child.install(engine)?;
            let handle = Handle::new(&child)?;
            // After an abort the place may be gone.
            let state = parent.state();
            if !parent.aborted.load(Relaxed) {
                place.set(handle);
                return Ok(());
            }
            drop(state);
            child.abort();
            handle.retire();
            Err(Error::Aborted.into())
        };
        Errand::new(&[&busy], work).submit()
    }
}

fn split(comm: Handle, color: c_int, key: c_int, out: Out<Handle>, options: In<CommOptions>) -> Outcome<Code> {
    let child = Child::of(comm, out, options)?;
    let (color, key) = ((color != NO_COLOR).then_some(color.cast_unsigned()), key.into());
    match child.is_revoked {
        // Only a shrink needs no working communicator.
        true => child.make(move |engine, aborted| engine.shrink_until(&[], aborted)?.split(color, key)),
        false => child.make(move |engine, _| engine.split(color, key)),
    }
}

fn shrink(child: Child, excluded: In<c_int>, count: c_int, flags: c_int) -> Outcome<Code> {
    let Comm { rank, size, .. } = *child.parent;
    if !(0..=SHRINK_ABORT).contains(&flags) {
        return Err(Failure::argument(format!("the flags are {flags}: use NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT")));
    } else if !(1..size as c_int).contains(&count) {
        return Err(Failure::argument(format!("{count} of {size} ranks cannot be excluded")));
    }
    // SAFETY: the caller has said that there are so many.
    let excluded = unsafe { excluded.list(count as usize, "excludeRanksList") }?;
    let excluded: Vec<_> =
        excluded.into_iter().map(|rank| natural(rank, "a rank to exclude")).collect::<Outcome<_>>()?;
    // The engine checks these too, but only after the parent's work has been ended.
    if let Some(bad) = excluded.iter().find(|&&other| other == rank || other >= size) {
        return Err(Failure::argument(format!("rank {rank} of {size} cannot exclude rank {bad}; only survivors call")));
    }
    if flags == SHRINK_ABORT {
        life::stop(&child.parent, &child.engine);
    }
    child.make(move |engine, aborted| engine.shrink_until(&excluded, aborted).map(Some))
}

fn grow(
    comm: Handle,
    ranks: c_int,
    id: In<Id>,
    rank: c_int,
    out: Out<Handle>,
    options: In<CommOptions>,
) -> Outcome<Code> {
    if comm == Handle::NULL {
        return start::init(out, ranks, id.get("a new rank's uniqueId")?, rank, options);
    }
    let (place, parent) = (out.place("newcomm")?, comm.find()?);
    place.set(Handle::NULL);
    let (engine, ranks) = (parent.working()?, natural(ranks, "the number of ranks")?);
    if rank != -1 {
        return Err(Failure::argument(format!("a rank that has a communicator passes -1 for its rank, not {rank}")));
    } else if ranks <= parent.size {
        return Err(Failure::argument(format!("{} ranks cannot grow to {ranks}; pass the new total", parent.size)));
    }
    let id = id.optional().map(|id| UniqueId::from_bytes(&id.0)).transpose()?;
    let child = Comm::new(parent.rank, ranks, parent.device.clone(), options::of_comm(options, parent.blocks)?.1);
    let own = Arc::clone(&child);
    let errand =
        Errand::new(&[&parent, &child], move || own.install(engine.grow_until(ranks, id.as_ref(), &own.aborted)?));
    start::hand_out(&child, place, errand)
}

entries! {
    ["nccl", "pnccl", "mccl"]
    fn CommSplit(comm: Handle, color: c_int, key: c_int, out: Out<Handle>, config: In<CommOptions>) -> Code {
        group::member(|| split(comm, color, key, out, config))
    }
}

entries! {
    ["nccl", "pnccl"]
    fn CommShrink(
        comm: Handle, excluded: In<c_int>, count: c_int, out: Out<Handle>, config: In<CommOptions>, flags: c_int,
    ) -> Code {
        group::member(|| shrink(Child::of(comm, out, config)?, excluded, count, flags))
    }
    fn CommGetUniqueId(comm: Handle, id: Out<Id>) -> () {
        id.place("uniqueId")?.set(Id(comm.find()?.working()?.unique_id()?.to_bytes()));
        Ok(())
    }
    fn CommGrow(comm: Handle, ranks: c_int, id: In<Id>, rank: c_int, out: Out<Handle>, config: In<CommOptions>) -> Code {
        group::member(|| grow(comm, ranks, id, rank, out, config))
    }
}
