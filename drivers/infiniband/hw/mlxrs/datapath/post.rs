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
        only_entry,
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
    qp::QpType,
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

/// Hides `error` from the compiler, which would spend an instruction of each post on loading it.
#[inline(always)]
fn refuse<T>(error: Error) -> Result<T> {
    cold_path();
    Err(core::hint::black_box(error))
}

/// Finds room for a request with `sges` entries.
#[inline(always)]
fn admit<'a>(poster: &'a mut Poster, layout: &WqLayout, sges: usize) -> Result<Place<'a>> {
    let Some(place) = poster.reserve() else {
        return refuse(ENOMEM);
    };
    if sges > layout.max_sge as usize {
        return refuse(EINVAL);
    }
    Ok(place)
}

#[inline(always)]
pub(crate) fn send<Q: QueueHal>(queues: &Queues<Q>, wrs: &mut SendWrs<'_, impl Sender>) -> Result {
    if wrs.is_for(QpType::Rc) {
        send_chain(Kind::Connected, queues, wrs)
    } else if wrs.is_for(QpType::Ud) {
        send_chain(Kind::Datagram, queues, wrs)
    } else {
        wrs.lend(|wrs| send_on_rarer_qp(queues, wrs))
    }
}

#[inline(never)]
fn send_on_rarer_qp<Q: QueueHal>(queues: &Queues<Q>, wrs: &mut SendWrs<'_, impl Sender>) -> Result {
    match queues.send.transport {
        Transport::Uc => send_chain(Kind::Connected, queues, wrs),
        Transport::Smi | Transport::Gsi => send_chain(Kind::Packet, queues, wrs),
        _ => Err(EINVAL),
    }
}

/// Posts to a QP1 that has a send queue for each version of RoCE.
#[inline(never)]
pub(crate) fn send_by_version<Q: QueueHal>(
    [v1, v2]: [&Queues<Q>; 2],
    wrs: &mut SendWrs<'_, impl Sender>,
) -> Result {
    while let Some(wr) = wrs.first() {
        let route = wr.datagram().and_then(|to| to.ah.attr.roce);
        let is_v2 = route.is_some_and(|route| route.source.is_v2);
        send_chain(Kind::OnePacket, if is_v2 { v2 } else { v1 }, wrs)?;
    }
    Ok(())
}

#[inline(always)]
fn send_chain<Q: QueueHal>(
    kind: Kind,
    queues: &Queues<Q>,
    wrs: &mut SendWrs<'_, impl Sender>,
) -> Result {
    queues.send_lock.with(
        #[inline(always)]
        |state| {
            let mut batch = Batch::new(state.poster.head());
            let result = commit_sends(kind, queues, state, wrs, &mut batch);
            queues.send.ring(&mut batch, &queues.doorbells);
            result
        },
    )
}

/// Adds requests to `batch`, up to the first that is refused.
#[inline(always)]
fn commit_sends<Q: QueueHal>(
    kind: Kind,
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
        // Each use has a copy of its own, in which most of the `Wqe` is constant.
        macro_rules! commit {
            ($wqe:expr) => {{
                let wqe = $wqe;
                wrs.post(place)?;
                send.commit(batch, (counter, slot), wqe, &queues.doorbells);
            }};
        }

        // The usual requests are built here. A call for the others leaves these the registers.
        let usual =
            || only_entry(Sges(wr.sges())).map(|sge| send.builder(slot, sge, wr.flags().into()));
        match kind {
            Kind::Connected => {
                if let SendOp::Send = wr.op() {
                    if let Some(wqe) = usual() {
                        commit!(wqe.send(None));
                        continue;
                    }
                } else if let SendOp::RdmaWrite(buffer) = wr.op() {
                    if let Some(wqe) = usual() {
                        commit!(wqe.write(remote(buffer), None));
                        continue;
                    }
                }
                commit!(in_registers(connected(queues, slot, wr)?));
            }
            Kind::Datagram => {
                if let SendOp::Send = wr.op() {
                    if let Some(wqe) = usual() {
                        commit!(wqe.send_to(destination(wr)?, None));
                        continue;
                    }
                }
                commit!(in_registers(datagram(queues, slot, wr)?));
            }
            Kind::Packet | Kind::OnePacket => {
                commit!(packet(queues, &mut state.special, counter, wr)?);
            }
        }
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

/// Builds any WQE of an RC or UC QP.
#[inline(never)]
fn connected<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let wqe = builder(queues, slot, wr);
    Ok(match wr.op() {
        SendOp::Send => Ok(wqe.send(None)),
        SendOp::SendWithImm(immediate) => Ok(wqe.send(Some(immediate))),
        SendOp::RdmaWrite(buffer) => Ok(wqe.write(remote(buffer), None)),
        SendOp::RdmaWriteWithImm(buffer, immediate) => {
            Ok(wqe.write(remote(buffer), Some(immediate)))
        }
        SendOp::RdmaRead(buffer) => wqe.read(remote(buffer)),
        SendOp::RegMr(request) => {
            let region = FastRegister {
                key: request.key,
                access: rights(request.access),
                page_list: request.mr.page_list()?.address(),
                iova: request.iova,
                length: request.length,
                page_shift: request.page_size.trailing_zeros(),
            };
            Q::Format::extended(wqe, Extended::FastRegister(region))
        }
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

/// Builds any WQE of a UD QP.
#[inline(never)]
fn datagram<Q: QueueHal>(
    queues: &Queues<Q>,
    slot: DmaSlot<'_>,
    wr: SendWr<'_, impl Sender>,
) -> Result<Wqe> {
    let (wqe, to) = (builder(queues, slot, wr), destination(wr)?);
    match wr.op() {
        SendOp::Send => Ok(wqe.send_to(to, None)),
        SendOp::SendWithImm(immediate) => Ok(wqe.send_to(to, Some(immediate))),
        SendOp::Lso { header, mss } => Ok(Q::Format::lso(wqe, to, header, mss)?),
        _ => Err(EINVAL),
    }
}

/// Builds the WQE for `counter` on QP0 or QP1, which holds a whole packet.
#[inline(never)]
fn packet<Q: QueueHal>(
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
    let (headers, route) = special.headers(&queues.hca, &queues.client, is_smi, &wr)?;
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
        // Asked for again, as the compiler forgets what it knew of the list while finding room.
        let sges = Sges(wrs.first().ok_or(EINVAL)?);
        let segments = receive.write(place.counter(), sges);
        wrs.post(place)?;
        receive.commit(batch, segments, &queues.doorbells);
    }
    Ok(())
}
