// SPDX-License-Identifier: GPL-2.0

//! What an Ethernet port counts.

use super::port::Port;
use crate::cmd::Command;
use hca::{
    command::Opcode,
    connectx::{
        CounterValue,
        DropCounters,
        FrameCounter,
        LengthErrors,
        PauseCounters,
        DUMP_PAUSE_STATS,
        ETHERNET_STATS_SIZE,
        RESET_ETHERNET_STATS,
        UNTAGGED_CLASS, //
    },
    Layout, //
};
use kernel::prelude::*;
use support::dma::{
    self,
    Word, //
};

/// The two outputs of DUMP_ETH_STATS.
struct Dump<'a> {
    words: &'a [Word],
    pauses: PauseCounters,
}

impl Dump<'_> {
    fn part<T: Layout>(&self, offset: usize) -> T {
        let mut part = T::default();
        dma::load(
            self.words.get(offset / 4..).unwrap_or_default(),
            part.as_words_mut(),
        );
        part
    }

    /// Adds the priorities and the untagged frames up.
    fn frames(&self, counter: FrameCounter) -> u64 {
        let value = |class| self.part::<CounterValue>(counter.offset(class)).value();
        (0..=UNTAGGED_CLASS).map(value).fold(0, u64::wrapping_add)
    }

    fn drops(&self) -> DropCounters {
        self.part(DropCounters::OFFSET)
    }

    fn lengths(&self) -> LengthErrors {
        self.part(LengthErrors::OFFSET)
    }
}

macro_rules! counters {
    ($dump:ident: $($(#[$meta:meta])* $variant:ident $name:literal: $type:ty = $read:expr,)+) => {
        /// One of a port's counters.
        #[derive(Clone, Copy)]
        pub enum Counter {
            $($(#[$meta])* $variant,)+
        }

        impl Counter {
            /// Each, with its name for `ethtool -S`.
            pub const ALL: &'static [(Self, &'static str)] = &[$((Self::$variant, $name),)+];
        }

        /// The bits that the adapter has for each.
        const MASKS: Counts = [$(u64::MAX >> (u64::BITS - <$type>::BITS),)+];

        fn decode($dump: &Dump<'_>) -> Counts {
            [$(From::<$type>::from($read),)+]
        }
    };
}

counters! {
    dump:
    /// Frames that arrived.
    RxFrames "rx_packets_phy": u64 = dump.frames(FrameCounter::RX_FRAMES),
    /// The bytes of the good ones.
    RxBytes "rx_bytes_phy": u64 = dump.frames(FrameCounter::RX_BYTES),
    /// Frames that left.
    TxFrames "tx_packets_phy": u64 = dump.frames(FrameCounter::TX_FRAMES),
    /// Their bytes.
    TxBytes "tx_bytes_phy": u64 = dump.frames(FrameCounter::TX_BYTES),
    /// Multicast frames that arrived.
    RxMulticast "rx_multicast_packets": u64 = dump.frames(FrameCounter::RX_MULTICAST),
    /// Broadcast frames that arrived.
    RxBroadcast "rx_broadcast_packets": u64 = dump.frames(FrameCounter::RX_BROADCAST),
    /// Multicast frames that left.
    TxMulticast "tx_multicast_packets": u64 = dump.frames(FrameCounter::TX_MULTICAST),
    /// Broadcast frames that left.
    TxBroadcast "tx_broadcast_packets": u64 = dump.frames(FrameCounter::TX_BROADCAST),
    /// Frames that arrived, and were too long for the port.
    RxGiants "rx_oversize_phy": u32 = dump.drops().rx_length_drops(),
    /// Frames that arrived, and were too short.
    RxTooShort "rx_undersize_phy": u32 = dump.drops().rx_too_short(),
    /// Those that also had a wrong FCS.
    RxRunts "rx_fragments_phy": u32 = dump.drops().rx_runts(),
    /// Frames that were too long, and had a wrong FCS.
    RxJabbers "rx_jabbers": u32 = dump.drops().rx_jabbers(),
    /// Other frames with a wrong FCS.
    RxFcsErrors "rx_crc_errors": u32 = dump.drops().rx_fcs_errors(),
    /// Frames whose length field was wrong.
    RxLengthField "rx_in_range_length_error": u64 = dump.lengths().in_range(),
    /// Frames whose length field was neither a length nor a type.
    RxTypeField "rx_out_range_length_error": u64 = dump.lengths().out_of_range(),
    /// Errors of the physical coding sublayer.
    RxSymbolErrors "rx_symbol_errors_phy": u64 = dump.lengths().symbol_errors(),
    /// Good frames that the port dropped.
    RxDiscards "rx_discards_phy": u32 = dump.drops().rx_dropped(),
    /// Frames that found their ring full.
    RxOverflows "rx_fifo_errors": u32 = dump.drops().rx_overflows(),
    /// Frames to send that were too long for the port.
    TxGiants "tx_oversize_phy": u64 = dump.frames(FrameCounter::TX_GIANTS),
    /// Frames to send that the port dropped.
    TxDiscards "tx_discards_phy": u32 = dump.drops().tx_dropped(),
    /// Pause frames that arrived, if firmware counts them.
    RxPauses "rx_pause": u64 = dump.pauses.rx_frames(),
    /// Pause frames that left, likewise.
    TxPauses "tx_pause": u64 = dump.pauses.tx_frames(),
}

/// A value for each [`Counter`].
pub type Counts = [u64; Counter::ALL.len()];

/// Turns the adapter's counters, of which some wrap soon, into increments.
pub struct Sampler {
    last: Counts,
}

fn dump(port: &Port, flags: u32) -> Result<Counts> {
    let command = |flags| Command::on(Opcode::DUMP_ETH_STATS, flags | u32::from(port.number));
    let mut session = port.cmd().session();
    let pauses = match port.hca().caps.dev.pause_counters() {
        true => session.query(command(flags | DUMP_PAUSE_STATS))?,
        false => PauseCounters::zeroed(),
    };
    let words = session.query_in_place(command(flags), ETHERNET_STATS_SIZE)?;
    Ok(decode(&Dump { words, pauses }))
}

impl Sampler {
    /// Clears the port's counters.
    pub fn new(port: &Port) -> Result<Self> {
        dump(port, RESET_ETHERNET_STATS)?;
        Ok(Self {
            last: Counts::default(),
        })
    }

    /// What the port has counted since the last call.
    pub fn sample(&mut self, port: &Port) -> Result<Counts> {
        let now = dump(port, 0)?;
        let last = core::mem::replace(&mut self.last, now);
        Ok(core::array::from_fn(|at| {
            now[at].wrapping_sub(last[at]) & MASKS[at]
        }))
    }
}
