// SPDX-License-Identifier: GPL-2.0

//! Posting to a kernel QP.
//!
//! Each request goes through the same steps: find room, write the WQE, take the request's ID, and
//! let the adapter have the WQE. One doorbell then announces the whole chain.

use super::{
    packet::Special,
    qp::{
        Queues,
        SendState, //
    },
    sges::Sges, //
};
use crate::{
    ah::Ah,
    device::Device,
    mr::Mr,
    region::rights, //
};
use hca::wqe::SendFlags;
use kernel::prelude::*;
use mlxrs_core::{
    records::QueueHal,
    rings::DmaSlot, //
};
use queue::{
    layout::{
        Transport,
        WqLayout,
        HEADER_STRIDE, //
    },
    segment::{
        self,
        Sge, //
    },
    send::{
        self,
        Packet,
        SendFormat, //
    },
    wq::Batch,
    wqe::{
        option,
        Datagram,
        Extended,
        FastRegister,
        Remote,
        Wqe,
        WqeBuilder, //
    }, //
};
use rdma::{
    wq::{
        Place,
        Poster, //
    },
    wr::{
        self,
        RecvWrs,
        SendFlag,
        SendOp,
        SendWr,
        SendWrs, //
    },
    Provider, //
};
use support::cold_path;

// The flags of a request are passed to `queue` as they are.
static_assert!(SendFlag::Fence as u32 == option::FENCE);
static_assert!(SendFlag::Signaled as u32 == option::SIGNALED);
static_assert!(SendFlag::Solicited as u32 == option::SOLICITED);
static_assert!(SendFlag::IpChecksum as u32 == option::IP_CHECKSUM);

/// A provider whose send requests name this crate's objects.
pub(crate) trait Sender: Provider<Ah = Ah, Mr = Mr> {}

impl<P: Provider<Ah = Ah, Mr = Mr>> Sender for P {}

/// Which WQEs a send queue takes. Each kind gets a copy of the posting loop.
#[derive(Clone, Copy)]
enum Kind {
    Connected,
    Datagram,
    Packet,
    /// The same, but only the first request of the chain.
    OnePacket,
}

/// Finds room for a request with `sges` entries.
#[inline(always)]
fn admit<'a>(poster: &'a mut Poster, layout: &WqLayout, sges: usize) -> Result<Place<'a>> {
    let Some(place) = poster.reserve() else {
        cold_path();
        return Err(ENOMEM);
    };
    if sges > layout.max_sge as usize {
        cold_path();
        return Err(EINVAL);
    }
    Ok(place)
}

#[inline(always)]
pub(crate) fn send<Q: QueueHal>(
    device: &Device<Q>,
    queues: &Queues<Q>,
    wrs: &mut SendWrs<'_, impl Sender>,
) -> Result {
    queues.send_lock.with(
        #[inline(always)]
        |state| match queues.send.transport {
            Transport::Rc | Transport::Uc => {
                send_chain(Kind::Connected, device, queues, state, wrs)
            }
            Transport::Ud => send_chain(Kind::Datagram, device, queues, state, wrs),
            Transport::Smi | Transport::Gsi => send_chain(Kind::Packet, device, queues, state, wrs),
            Transport::XrcInitiator | Transport::XrcTarget | Transport::RawPacket => Err(EINVAL),
        },
    )
}

/// Posts to a QP1 that has a send queue for each version of RoCE.
#[inline(never)]
pub(crate) fn send_by_version<Q: QueueHal>(
    device: &Device<Q>,
    [v1, v2]: [&Queues<Q>; 2],
    wrs: &mut SendWrs<'_, impl Sender>,
) -> Result {
    while let Some(wr) = wrs.first() {
        let route = wr.datagram().and_then(|to| to.ah.attr.roce);
        let is_v2 = route.is_some_and(|route| route.source.is_v2);
        let queues = if is_v2 { v2 } else { v1 };
        let post = |state: &mut _| send_chain(Kind::OnePacket, device, queues, state, wrs);
        queues.send_lock.with(post)?;
    }
    Ok(())
}

#[inline(always)]
fn send_chain<Q: QueueHal>(
    kind: Kind,
    device: &Device<Q>,
    queues: &Queues<Q>,
    state: &mut SendState,
    wrs: &mut SendWrs<'_, impl Sender>,
) -> Result {
    let mut batch = Batch::new(state.poster.head());
    let result = commit_sends(kind, device, queues, state, wrs, &mut batch);
    queues.send.ring(&mut batch, &queues.doorbells);
    result
}

/// Adds requests to `batch`, up to the first that is refused.
#[inline(always)]
fn commit_sends<Q: QueueHal>(
    kind: Kind,
    device: &Device<Q>,
    queues: &Queues<Q>,
    state: &mut SendState,
    wrs: &mut SendWrs<'_, impl Sender>,
    batch: &mut Batch<Wqe>,
) -> Result {
    let send = &queues.send;
    while let Some(wr) = wrs.first() {
        let place = admit(&mut state.poster, &send.wq.layout, wr.sges().len())?;
        let counter = place.counter();
        let slot = send.wq.slot(counter);
        let wqe = match kind {
            Kind::Connected => connected(queues, slot, wr),
            Kind::Datagram => datagram(queues, slot, wr),
            Kind::Packet | Kind::OnePacket => {
                packet(device, queues, &mut state.special, counter, wr)
            }
        }?;
        wrs.post(place)?;
        send.commit(batch, (counter, slot), wqe, &queues.doorbells);
        if matches!(kind, Kind::OnePacket) {
            break;
        }
    }
    Ok(())
}

#[inline(always)]
fn builder<'a, 'w, Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'a>,
    wr: SendWr<'w, impl Sender>,
) -> WqeBuilder<DmaSlot<'a>, Sges<'w>> {
    queues
        .send
        .builder(slot, Sges(wr.sges()), wr.flags().into())
}

#[inline(always)]
fn remote(buffer: wr::Remote) -> Remote {
    Remote {
        address: buffer.addr,
        rkey: buffer.rkey,
    }
}

/// Takes the result of a call apart and puts it together again. If it were copied whole, the
/// compiler would keep the `Wqe` of every other operation in memory too.
#[inline(always)]
fn in_registers(
    Wqe {
        opcode,
        size,
        fence,
        big_headers,
        flags,
        address,
        ..
    }: Wqe,
) -> Wqe {
    let flags = SendFlags::from_words(*flags.words());
    Wqe {
        opcode,
        size,
        fence,
        big_headers,
        // Only the WQEs of QP1 have one, and they do not come this way.
        priority: 0,
        flags,
        address,
    }
}

/// Builds a WQE of an RC or UC QP.
#[inline(always)]
fn connected<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let wqe = builder(queues, slot, wr);
    Ok(match wr.op() {
        SendOp::Send => wqe.send(None),
        SendOp::SendWithImm(immediate) => wqe.send(Some(immediate)),
        SendOp::RdmaWrite(buffer) => wqe.write(remote(buffer), None),
        SendOp::RdmaWriteWithImm(buffer, immediate) => wqe.write(remote(buffer), Some(immediate)),
        SendOp::RdmaRead(buffer) => wqe.read(remote(buffer))?,
        SendOp::RegMr(_) => in_registers(fast_register(queues, slot, wr)?),
        _ => in_registers(rarer_connected(queues, slot, wr)?),
    })
}

/// Storage ULPs register for each I/O, so this is kept apart from the bulk of the rarer operations.
#[inline(never)]
fn fast_register<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let SendOp::RegMr(request) = wr.op() else {
        return Err(EINVAL);
    };
    let region = FastRegister {
        key: request.key,
        access: rights(request.access),
        page_list: request.mr.page_list()?.address(),
        iova: request.iova,
        length: request.length,
        page_shift: request.page_size.trailing_zeros(),
    };
    let wqe = builder(queues, slot, wr);
    Ok(Q::Format::extended(wqe, Extended::FastRegister(region))?)
}

/// The other operations of a connection. They are not inlined, so the usual ones get the registers.
#[inline(never)]
fn rarer_connected<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let wqe = builder(queues, slot, wr);
    Ok(match wr.op() {
        SendOp::CompareSwap {
            remote: word,
            compare,
            swap,
        } => wqe.compare_swap(remote(word), compare, swap),
        SendOp::FetchAdd { remote: word, add } => wqe.fetch_add(remote(word), add),
        SendOp::SendWithInvalidate(key) => Q::Format::extended(wqe, Extended::SendInvalidate(key)),
        SendOp::MaskedCompareSwap {
            remote: word,
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => {
            let (operands, masks) = ([compare, swap], [compare_mask, swap_mask]);
            Q::Format::extended(
                wqe,
                Extended::MaskedCompareSwap(remote(word), operands, masks),
            )
        }
        SendOp::MaskedFetchAdd {
            remote: word,
            add,
            boundaries,
        } => Q::Format::extended(wqe, Extended::MaskedFetchAdd(remote(word), add, boundaries)),
        SendOp::LocalInvalidate(key) => Q::Format::extended(wqe, Extended::LocalInvalidate(key)),
        _ => return Err(EINVAL),
    }?)
}

#[inline(always)]
fn destination<'a>(wr: SendWr<'a, impl Sender>) -> Result<Datagram<'a>> {
    let to = wr.datagram().ok_or(EINVAL)?;
    Ok(Datagram {
        address: &to.ah.av.words,
        ethernet: to.ah.av.ethernet,
        qpn: to.remote_qpn,
        qkey: to.remote_qkey,
    })
}

/// Builds a WQE of a UD QP.
#[inline(always)]
fn datagram<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let to = destination(wr)?;
    Ok(match wr.op() {
        SendOp::Send => builder(queues, slot, wr).send_to(to, None),
        SendOp::SendWithImm(immediate) => builder(queues, slot, wr).send_to(to, Some(immediate)),
        _ => in_registers(large_send(queues, slot, wr)?),
    })
}

#[inline(never)]
fn large_send<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let SendOp::Lso { header, mss } = wr.op() else {
        return Err(EINVAL);
    };
    let wqe = builder(queues, slot, wr);
    Ok(Q::Format::lso(wqe, destination(wr)?, header, mss)?)
}

/// Builds the WQE for `counter` on QP0 or QP1, which holds a whole packet.
#[inline(never)]
fn packet<Q: QueueHal>(
    device: &Device<Q>,
    queues: &Queues<Q>,
    special: &mut Special,
    counter: u32,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    // ib_core would wait for the answer to a MAD that was flushed, and try again, which holds up
    // the device's removal. It never drains these QPs.
    if queues.doorbells.uar.is_stopped() {
        return Err(EIO);
    }
    let is_smi = queues.send.transport == Transport::Smi;
    let (headers, route) = special.headers(&device.hca, &device.client, is_smi, &wr)?;
    let headers = headers.words();

    let mut copy = Sge::default();
    if let Some(first) = queues.packet_headers {
        let offset = (first + (counter & queues.send.wq.layout.mask()) * HEADER_STRIDE) as usize;
        segment::put(DmaSlot(queues.pages.units(offset)), 0, headers, false);
        copy = Sge {
            address: queues.pages.address(offset).unwrap_or(0),
            length: size_of_val(headers).try_into()?,
            lkey: queues.local_dma_lkey,
        };
    }
    let path = wr.datagram().map(|to| &to.ah.attr);
    let has_immediate = matches!(wr.op(), SendOp::SendWithImm(_));
    let wqe = builder(queues, queues.send.wq.slot(counter), wr);
    Ok(send::packet::<Q::Format>(
        wqe,
        &Packet {
            headers,
            priority: path.and_then(|path| path.roce.map(|_| path.sl)),
            copy,
            has_immediate,
            route,
        },
    ))
}

#[inline(always)]
pub(crate) fn receive<Q: QueueHal>(queues: &Queues<Q>, wrs: &mut RecvWrs<'_>) -> Result {
    queues.receive_lock.with(
        #[inline(always)]
        |poster| {
            let mut batch = Batch::new(poster.head());
            let result = commit_receives(queues, poster, wrs, &mut batch);
            queues.receive.ring(&mut batch, &queues.doorbells);
            result
        },
    )
}

/// Adds requests to `batch`, up to the first that is refused.
#[inline(always)]
fn commit_receives<Q: QueueHal>(
    queues: &Queues<Q>,
    poster: &mut Poster,
    wrs: &mut RecvWrs<'_>,
    batch: &mut Batch<usize>,
) -> Result {
    let receive = &queues.receive;
    while let Some(sges) = wrs.first() {
        let place = admit(poster, &receive.wq.layout, sges.len())?;
        let segments = receive.write(place.counter(), Sges(sges));
        wrs.post(place)?;
        receive.commit(batch, segments, &queues.doorbells);
    }
    Ok(())
}
