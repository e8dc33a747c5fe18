// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Posting to a send queue.

use crate::chip::Format;
use crate::error::{ensure, Errno, Result, EINVAL};
use crate::qp::Queues;
use crate::request::{Addressing, SendWr, Sges};
use crate::slots::{Scratch, Slot};
use crate::sys::*;
use crate::wq::Poster;
use hca::wqe::SendOpcode;
use queue::layout::Transport;
use queue::segment::SgList;
use queue::send::MIN_SEND_UNITS;
use queue::wq::Batch;
use queue::wqe::{Extended, Wqe, WqeBuilder};
use std::iter;

type SendSlot<'a> = Slot<'a, MIN_SEND_UNITS>;

/// The flags that any request may have.
const PLAIN_FLAGS: u32 = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED;

/// Writes all of a WQE but its first unit and any inline data.
#[inline(always)]
fn operation<F: Format>(
    transport: Transport,
    builder: WqeBuilder<SendSlot<'_>, impl SgList>,
    wr: SendWr<'_>,
) -> Result<Wqe> {
    let immediate = || Some(u32::from_be(wr.word()));
    if transport == Transport::Ud {
        let immediate = match wr.opcode() {
            IBV_WR_SEND => None,
            IBV_WR_SEND_WITH_IMM => immediate(),
            _ => return Err(EINVAL),
        };
        return Ok(builder.send_to(wr.datagram().ok_or(EINVAL)?, immediate));
    }
    if transport == Transport::RawPacket {
        ensure(wr.opcode() == IBV_WR_SEND, EINVAL)?;
        return Ok(builder.frame(wr.destination_mac().ok_or(EINVAL)?));
    }
    let mut wqe = match wr.opcode() {
        IBV_WR_SEND => builder.send(None),
        IBV_WR_SEND_WITH_IMM => builder.send(immediate()),
        IBV_WR_RDMA_WRITE => builder.write(wr.remote(), None),
        IBV_WR_RDMA_WRITE_WITH_IMM => builder.write(wr.remote(), immediate()),
        IBV_WR_RDMA_READ => builder.read(wr.remote())?,
        IBV_WR_ATOMIC_CMP_AND_SWP => {
            let (remote, compare, swap) = wr.atomic();
            builder.compare_swap(remote, compare, swap)?
        }
        IBV_WR_ATOMIC_FETCH_AND_ADD => {
            let (remote, add, _) = wr.atomic();
            builder.fetch_add(remote, add)?
        }
        IBV_WR_SEND_WITH_INV => F::extended(builder, Extended::SendInvalidate(wr.word()))?,
        IBV_WR_LOCAL_INV => F::extended(builder, Extended::LocalInvalidate(wr.word()))?,
        IBV_WR_BIND_MW => F::extended(builder, Extended::Bind(wr.bind().ok_or(EINVAL)?))?,
        _ => return Err(EINVAL),
    };
    if transport == Transport::XrcInitiator {
        wqe.flags = wqe.flags.with_srqn(wr.srqn());
    }
    Ok(wqe)
}

/// Whether a request's data is in its WQE. The flag means nothing where no data is sent.
#[inline(always)]
fn is_inline(wr: SendWr<'_>) -> bool {
    wr.flags() & IBV_SEND_INLINE != 0
        && matches!(
            wr.opcode(),
            IBV_WR_SEND
                | IBV_WR_SEND_WITH_IMM
                | IBV_WR_SEND_WITH_INV
                | IBV_WR_RDMA_WRITE
                | IBV_WR_RDMA_WRITE_WITH_IMM
        )
}

/// Writes all of a WQE but its first unit. After an error `slot` has not been touched.
#[inline(always)]
fn build<F: Format>(qp: &Queues<F>, slot: SendSlot<'_>, wr: SendWr<'_>) -> Result<Wqe> {
    ensure(
        wr.flags() & IBV_SEND_IP_CSUM == 0 || qp.link().has_checksums(),
        EINVAL,
    )?;
    let (sges, data) = match is_inline(wr) {
        true => (
            Sges::default(),
            Some(wr.inline_data(qp.max_inline).ok_or(EINVAL)?),
        ),
        false => (wr.sges(qp.send.wq.layout.max_sge).ok_or(EINVAL)?, None),
    };
    let mut wqe = operation::<F>(
        qp.send.transport,
        qp.send.builder(slot, sges, wr.flags()),
        wr,
    )?;
    if let Some(data) = data {
        queue::inline::append::<F, _>(slot, &mut wqe, data);
    }
    Ok(wqe)
}

/// The usual requests, which have one entry and no special flag. Each is compiled by itself.
#[derive(Clone, Copy)]
pub enum Usual {
    Send,
    Write,
    Datagram,
}

impl Usual {
    /// The opposite of `as u8`, since an enum cannot be a const parameter.
    #[inline(always)]
    pub fn numbered(number: u8) -> Self {
        match number {
            0 => Self::Send,
            1 => Self::Write,
            _ => Self::Datagram,
        }
    }

    #[inline(always)]
    pub fn of(transport: Transport, wr: SendWr<'_>) -> Option<Self> {
        match (transport, wr.opcode()) {
            (Transport::Rc | Transport::Uc, IBV_WR_SEND) => Some(Self::Send),
            (Transport::Rc | Transport::Uc, IBV_WR_RDMA_WRITE) => Some(Self::Write),
            (Transport::Ud, IBV_WR_SEND) => Some(Self::Datagram),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn addressing(self) -> Addressing {
        match self {
            Self::Datagram => Addressing::Handle,
            _ => Addressing::Connection,
        }
    }

    #[inline(always)]
    pub fn opcode(self) -> ibv_wr_opcode {
        match self {
            Self::Write => IBV_WR_RDMA_WRITE,
            _ => IBV_WR_SEND,
        }
    }

    /// Posts `wr` alone if it is as usual as its opcode says, and otherwise changes nothing.
    #[inline(always)]
    pub fn post<F: Format>(
        self,
        qp: &Queues<F>,
        poster: &mut Poster,
        wr: SendWr<'_>,
    ) -> Option<()> {
        // This order of the tests compiles to the fewest instructions.
        let flags = Some(wr.flags()).filter(|flags| flags & !PLAIN_FLAGS == 0)?;
        qp.sends.has_room(poster, 0).then_some(())?;
        let (counter, sge) = (poster.head, wr.only_sge()?);
        // Early, so that `wr` needs no register while the WQE is built.
        qp.sends.name(counter, wr.id());
        let slot = qp.send.wq.slot(counter);
        let wqe = self.operation(qp.send.builder(slot, sge, flags), wr)?;
        let mut batch = Batch::new(counter);
        poster.head = counter.wrapping_add(1);
        qp.send
            .commit(&mut batch, (counter, slot), wqe, &qp.doorbells);
        qp.send.ring(&mut batch, &qp.doorbells);
        Some(())
    }

    /// The same for a request whose one entry is inline.
    #[inline(always)]
    pub fn post_inline<F: Format>(
        self,
        qp: &Queues<F>,
        poster: &mut Poster,
        wr: SendWr<'_>,
    ) -> Option<()> {
        let (counter, flags) = (poster.head, wr.flags());
        (qp.sends.has_room(poster, 0) && flags & !PLAIN_FLAGS == IBV_SEND_INLINE).then_some(())?;
        let (data, slot) = (wr.only_inline(qp.max_inline)?, qp.send.wq.slot(counter));
        let mut wqe = self.operation(qp.send.builder(slot, Sges::default(), flags), wr)?;
        queue::inline::append::<F, _>(slot, &mut wqe, iter::once(data));
        let mut batch = Batch::new(counter);
        qp.sends.push(poster, counter, wr.id());
        qp.send
            .commit(&mut batch, (counter, slot), wqe, &qp.doorbells);
        if !blueflame(qp, counter, &wqe) {
            qp.send.ring(&mut batch, &qp.doorbells);
        }
        Some(())
    }

    #[inline(always)]
    fn operation(
        self,
        builder: WqeBuilder<SendSlot<'_>, impl SgList>,
        wr: SendWr<'_>,
    ) -> Option<Wqe> {
        Some(match self {
            Self::Send => builder.send(None),
            Self::Write => builder.write(wr.remote(), None),
            Self::Datagram => builder.send_to(wr.datagram()?, None),
        })
    }
}

/// Whether an adapter that has a WQE has no payload to fetch either.
#[inline(always)]
fn is_complete(wr: SendWr<'_>, wqe: &Wqe) -> bool {
    const BARE_WRITE_UNITS: u8 = 2;
    match wqe.opcode {
        SendOpcode::READ => true,
        SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE if wqe.size == BARE_WRITE_UNITS => true,
        _ => is_inline(wr) && wqe.size > 1,
    }
}

/// Announces a lone WQE by BlueFlame, if there is such a register and the WQE fits.
#[inline(always)]
fn blueflame<F: Format>(qp: &Queues<F>, counter: u32, wqe: &Wqe) -> bool {
    qp.blueflame.upgrade().is_some_and(|register| {
        let slot = qp.send.wq.slot(counter);
        let front = queue::connectx::send::blueflame_front(slot, counter, qp.qpn());
        register.send(slot, wqe.size, front)
    })
}

/// Posts a chain. An error comes with the first request that was not posted.
pub fn post<'a, F: Format>(
    qp: &Queues<F>,
    poster: &mut Poster,
    mut next: Option<SendWr<'a>>,
) -> std::result::Result<(), (Errno, SendWr<'a>)> {
    let first = poster.head;
    let mut batch = Batch::new(first);
    let result = loop {
        let Some(wr) = next else {
            break Ok(());
        };
        if !qp.sends.has_room(poster, 0) {
            break Err((qp.sends.refusal(), wr));
        }
        let counter = poster.head;
        let slot = qp.send.wq.slot(counter);
        let wqe = match build(qp, slot, wr) {
            Ok(wqe) => wqe,
            Err(error) => break Err((error, wr)),
        };
        qp.sends.push(poster, counter, wr.id());
        qp.send
            .commit(&mut batch, (counter, slot), wqe, &qp.doorbells);
        next = wr.next();
        if next.is_none()
            && counter == first
            && is_complete(wr, &wqe)
            && blueflame(qp, counter, &wqe)
        {
            return Ok(());
        }
    };
    qp.send.ring(&mut batch, &qp.doorbells);
    result
}

/// Posts all of a chain, or none of it.
pub fn post_whole<F: Format>(qp: &Queues<F>, poster: &mut Poster, first: SendWr<'_>) -> Result {
    if first.next().is_some() {
        let mut scratch = Scratch::default();
        for (waiting, wr) in (0..).zip(iter::successors(Some(first), |wr| wr.next())) {
            ensure(qp.sends.has_room(poster, waiting), qp.sends.refusal())?;
            build(qp, scratch.slot(), wr)?;
        }
    }
    post(qp, poster, Some(first)).map_err(|(error, _)| error)
}
