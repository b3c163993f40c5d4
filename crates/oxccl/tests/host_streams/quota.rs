use crate::{assert_says, on_each_rank, with_ranks};

#[test]
fn a_communicator_holds_forty_streams_over_all_requests() {
    on_each_rank(2, |comm| {
        comm.add_host_streams(&[0; 30])?;
        assert_says(comm.add_host_streams(&[0; 11]), "cannot add 11 host streams: a communicator holds at most 40");
        assert!(comm.host_stream(30).is_none());
        let rest = comm.add_host_streams(&[0; 10])?;
        assert!(rest.iter().map(|stream| stream.index()).eq(30..40));
        assert_says(comm.add_host_streams(&[0]), "this one has 40");
        Ok(())
    });
}

#[test]
fn a_request_for_too_many_notifies_takes_nothing() {
    with_ranks(1, |ranks, _| {
        let comm = &ranks[0];
        assert_says(comm.add_host_streams(&[u16::MAX, 2]), "cannot add 65537 notifies");
        let first = comm.add_host_streams(&[u16::MAX, 0])?;
        assert_eq!(Vec::from_iter(first.iter().map(|s| (s.index(), s.notifies()))), [(0, 65535), (1, 0)]);
        assert_says(comm.add_host_streams(&[1, 1]), "at most 65536, and this one has 65535");
        assert_eq!(comm.add_host_streams(&[1, 0])?[0].index(), 2);
        assert_says(comm.add_host_streams(&[1]), "this one has 65536");
        Ok(())
    });
}
