// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes of a packet from its BTH to its padding, which InfiniBand and RoCE share.

use hca::packet::{Bth, Deth};
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};

use crate::burst::{Atomic, Burst, Extra, Operation, Psn, Verdict};
use crate::payload::Payload;

/// The top three bits of an opcode, with whether they mark a masked atomic. No specification has an
/// opcode for those, so they take the two ranges that are left to manufacturers.
const SERVICES: [(u8, Service, bool); 6] = [
    (0x00, Service::RC, false),
    (0x20, Service::UC, false),
    (0x60, Service::UD, false),
    (0xa0, Service::XRC, false),
    (0xc0, Service::RC, true),
    (0xe0, Service::XRC, true),
];
const SERVICE_BITS: u8 = 0xe0;

/// Whether a packet is its message's first and whether it is the last, in the order of [`opcodes`].
const PLACES: [(bool, bool); 4] = [(true, false), (false, false), (false, true), (true, true)];

// The syndrome in an AETH.
const SYNDROME_KIND: u8 = 0x60;
const ACK: u8 = 0x00;
const NO_CREDITS: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const NAK: u8 = 0x60;

const NOWHERE: RemoteSegment = RemoteSegment::zeroed();
const COMPARE_SWAP: Atomic = Atomic::CompareSwap {
    compare: 0,
    compare_mask: u64::MAX,
    swap: 0,
    swap_mask: u64::MAX,
};
const FETCH_ADD: Atomic = Atomic::FetchAdd {
    add: 0,
    field_ends: 0,
};

/// One operation for each set of opcodes. Those without an [`Extra`] come first, because only a
/// message's last packet shows that it has one.
const KINDS: [Operation; 11] = [
    Operation::Send(Extra::None),
    Operation::Send(Extra::Immediate(0)),
    Operation::Send(Extra::Invalidate(0)),
    Operation::Write(NOWHERE, 0, Extra::None),
    Operation::Write(NOWHERE, 0, Extra::Immediate(0)),
    Operation::Read(NOWHERE, 0),
    Operation::ReadResponse,
    Operation::Acknowledge(Verdict::Ack),
    Operation::AtomicAcknowledge(0),
    Operation::Atomic(NOWHERE, COMPARE_SWAP),
    Operation::Atomic(NOWHERE, FETCH_ADD),
];

/// The low five bits of the opcodes of an operation's first, middle, last and only packets.
fn opcodes(operation: Operation) -> [u8; 4] {
    match operation {
        Operation::Send(Extra::None) => [0x00, 0x01, 0x02, 0x04],
        Operation::Send(Extra::Immediate(_)) => [0x00, 0x01, 0x03, 0x05],
        Operation::Send(Extra::Invalidate(_)) => [0x00, 0x01, 0x16, 0x17],
        Operation::Write(_, _, Extra::None) => [0x06, 0x07, 0x08, 0x0a],
        Operation::Write(..) => [0x06, 0x07, 0x09, 0x0b],
        Operation::Read(..) => [0x0c; 4],
        Operation::ReadResponse => [0x0d, 0x0e, 0x0f, 0x10],
        Operation::Acknowledge(_) => [0x11; 4],
        Operation::AtomicAcknowledge(_) => [0x12; 4],
        Operation::Atomic(_, Atomic::CompareSwap { .. }) => [0x13; 4],
        Operation::Atomic(_, Atomic::FetchAdd { .. }) => [0x14; 4],
    }
}

/// Whether the specification gives `service` an opcode for such a packet.
fn is_defined(service: Service, operation: Operation, is_only: bool) -> bool {
    match (service, operation) {
        (Service::RC | Service::XRC, _) => true,
        (_, Operation::Send(Extra::Invalidate(_))) => false,
        (Service::UC, Operation::Send(_) | Operation::Write(..)) => true,
        (_, Operation::Send(_)) => is_only,
        _ => false,
    }
}

fn syndrome(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Ack => ACK | NO_CREDITS,
        Verdict::NotReady(timer) => RNR_NAK | timer,
        Verdict::OutOfSequence => NAK,
        Verdict::Nak(Syndrome::REMOTE_INVALID_REQUEST) => NAK | 1,
        Verdict::Nak(Syndrome::REMOTE_ACCESS) => NAK | 2,
        Verdict::Nak(_) => NAK | 3,
    }
}

fn verdict(syndrome: u8) -> Option<Verdict> {
    Some(match (syndrome & SYNDROME_KIND, syndrome & 0x1f) {
        (ACK, _) => Verdict::Ack,
        (RNR_NAK, timer) => Verdict::NotReady(timer),
        (NAK, 0) => Verdict::OutOfSequence,
        (NAK, 1) => Verdict::Nak(Syndrome::REMOTE_INVALID_REQUEST),
        (NAK, 2) => Verdict::Nak(Syndrome::REMOTE_ACCESS),
        (NAK, 3) => Verdict::Nak(Syndrome::REMOTE_OPERATION),
        _ => return None,
    })
}

/// What follows the address and the R_Key: two operands, and the two masks of a masked atomic.
fn operands(atomic: Atomic) -> ([u64; 2], Option<[u64; 2]>) {
    match atomic {
        Atomic::CompareSwap {
            compare,
            compare_mask,
            swap,
            swap_mask,
        } => (
            [swap, compare],
            Some([swap_mask, compare_mask]).filter(|&masks| masks != [u64::MAX; 2]),
        ),
        Atomic::FetchAdd { add, field_ends } => {
            ([add, 0], Some([field_ends, 0]).filter(|_| field_ends != 0))
        }
    }
}

/// A RETH or an AtomicETH, both of which start with an address and an R_Key.
fn rdma_header(remote: RemoteSegment, rest: &[u8]) -> Vec<u8> {
    let (address, key) = (remote.address().to_be_bytes(), remote.key().to_be_bytes());
    [&address[..], &key, rest].concat()
}

/// What is left of a packet that is being decoded.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn word(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn remote(&mut self) -> Option<RemoteSegment> {
        Some(NOWHERE.with_address(self.long()?).with_key(self.word()?))
    }

    fn extra(&mut self, kind: Extra) -> Option<Extra> {
        match kind {
            Extra::None => Some(kind),
            Extra::Immediate(_) => self.word().map(Extra::Immediate),
            Extra::Invalidate(_) => self.word().map(Extra::Invalidate),
        }
    }

    /// Reads an AETH, and stores its message sequence number in `msn`.
    fn verdict(&mut self, msn: &mut u32) -> Option<Verdict> {
        let word = self.word()?;
        *msn = word & 0xff_ffff;
        verdict((word >> 24) as u8)
    }

    fn atomic(&mut self, kind: Atomic, is_masked: bool) -> Option<Atomic> {
        let (first, second) = (self.long()?, self.long()?);
        let masks = match is_masked {
            true => Some([self.long()?, self.long()?]),
            false => None,
        };
        Some(match kind {
            Atomic::CompareSwap { .. } => {
                let [swap_mask, compare_mask] = masks.unwrap_or([u64::MAX; 2]);
                Atomic::CompareSwap {
                    compare: second,
                    compare_mask,
                    swap: first,
                    swap_mask,
                }
            }
            Atomic::FetchAdd { .. } => Atomic::FetchAdd {
                add: first,
                field_ends: masks.map_or(0, |[ends, _]| ends),
            },
        })
    }

    /// Reads the headers of the kind of operation that `packet` has, and fills them in.
    fn operation(&mut self, packet: &mut Burst, is_masked: bool) -> Option<()> {
        packet.operation = match packet.operation {
            Operation::Atomic(_, kind) => {
                Operation::Atomic(self.remote()?, self.atomic(kind, is_masked)?)
            }
            _ if is_masked => return None,
            Operation::Send(extra) => Operation::Send(self.extra(extra)?),
            Operation::Write(_, _, extra) if packet.first => {
                Operation::Write(self.remote()?, self.word()? as usize, self.extra(extra)?)
            }
            Operation::Write(_, _, extra) => Operation::Write(NOWHERE, 0, self.extra(extra)?),
            Operation::Read(..) => Operation::Read(self.remote()?, self.word()? as usize),
            Operation::Acknowledge(_) => Operation::Acknowledge(self.verdict(&mut packet.msn)?),
            Operation::AtomicAcknowledge(_) => {
                self.verdict(&mut packet.msn)?;
                Operation::AtomicAcknowledge(self.long()?)
            }
            Operation::ReadResponse => {
                if packet.first || packet.last {
                    self.verdict(&mut packet.msn)?;
                }
                Operation::ReadResponse
            }
        };
        Some(())
    }
}

impl Burst {
    /// The headers that follow the BTH in a burst of one packet.
    fn extended_headers(&self) -> Vec<u8> {
        let mut headers = match self.service {
            Service::UD => {
                let deth = Deth::zeroed().with_qkey(self.qkey);
                deth.with_source_qpn(self.source_qpn).to_bytes().into()
            }
            Service::XRC if !self.is_response() => self.srqn.to_be_bytes().into(),
            _ => Vec::new(),
        };
        let aeth = |verdict| {
            let [_, msn @ ..] = self.msn.to_be_bytes();
            [&[syndrome(verdict)][..], &msn].concat()
        };
        headers.extend(match self.operation {
            Operation::Write(at, length, _) | Operation::Read(at, length) if self.first => {
                rdma_header(at, &(length as u32).to_be_bytes())
            }
            Operation::Atomic(at, atomic) => {
                let (operands, masks) = operands(atomic);
                let words = operands.into_iter().chain(masks.into_iter().flatten());
                rdma_header(at, &Vec::from_iter(words.flat_map(u64::to_be_bytes)))
            }
            Operation::Acknowledge(verdict) => aeth(verdict),
            Operation::AtomicAcknowledge(found) => {
                [aeth(Verdict::Ack), found.to_be_bytes().into()].concat()
            }
            Operation::ReadResponse if self.first || self.last => aeth(Verdict::Ack),
            _ => Vec::new(),
        });
        if let Extra::Immediate(word) | Extra::Invalidate(word) = self.extra() {
            headers.extend(word.to_be_bytes());
        }
        headers
    }

    fn opcode(&self) -> u8 {
        let is_masked =
            matches!(self.operation, Operation::Atomic(_, it) if operands(it).1.is_some());
        let mut services = SERVICES.into_iter();
        let service = services.find(|it| (it.1, it.2) == (self.service, is_masked));
        let place = PLACES.iter().position(|&it| it == (self.first, self.last));
        service.map_or(0, |it| it.0) | opcodes(self.operation)[place.unwrap_or_default()]
    }

    /// Encodes a burst of one packet, from its BTH to its padding.
    pub(crate) fn transport_bytes(&self) -> Vec<u8> {
        let padding = self.payload.len().wrapping_neg() % 4;
        let bth = Bth::zeroed()
            .with_opcode(self.opcode())
            .with_solicited(self.last && self.solicited)
            .with_migrated(self.migrated)
            .with_pad_count(padding as u8)
            .with_pkey(self.pkey)
            .with_qpn(self.qpn)
            .with_ack_request(self.ack_request)
            .with_psn(self.psn.get());
        let mut bytes = [&bth.to_bytes()[..], &self.extended_headers()].concat();
        self.payload.append_to(&mut bytes, 0, self.mtu);
        bytes.resize(bytes.len() + padding, 0);
        bytes
    }

    /// The inverse of [`Self::transport_bytes`], for a packet that has no route yet. No header
    /// gives the MTU, so the result has one that its payload fits.
    pub(crate) fn from_transport_bytes(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let bth = Bth::from_bytes(&reader.bytes()?);
        let (high, low) = (bth.opcode() & SERVICE_BITS, bth.opcode() & !SERVICE_BITS);
        let (_, service, is_masked) = SERVICES.into_iter().find(|it| it.0 == high)?;
        let (operation, (first, last)) = KINDS.into_iter().find_map(|kind| {
            let place = opcodes(kind).iter().rposition(|&it| it == low)?;
            Some((kind, PLACES[place]))
        })?;
        is_defined(service, operation, first && last).then_some(())?;

        let mut packet = Self {
            management: false,
            service,
            pkey: bth.pkey(),
            qpn: bth.qpn(),
            psn: Psn::new(bth.psn()),
            first,
            last,
            ack_request: bth.ack_request(),
            solicited: bth.solicited(),
            migrated: bth.migrated(),
            operation,
            ..Self::datagram(0, 0, Payload::default())
        };
        if service == Service::UD {
            let deth = Deth::from_bytes(&reader.bytes()?);
            (packet.qkey, packet.source_qpn) = (deth.qkey(), deth.source_qpn());
        } else if service == Service::XRC && !packet.is_response() {
            packet.srqn = reader.word()? & 0xff_ffff;
        }
        reader.operation(&mut packet, is_masked)?;
        let length = reader.0.len().checked_sub(bth.pad_count().into())?;
        let has_data = matches!(
            operation,
            Operation::Send(_) | Operation::Write(..) | Operation::ReadResponse
        );
        (has_data || length == 0).then(|| Self {
            mtu: packet.mtu.max(length),
            payload: Payload::Bytes(reader.0[..length].into()),
            ..packet
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Most random bytes after a known opcode are a packet, so this meets every kind.
    #[test]
    fn what_is_decoded_is_encoded_as_it_was() {
        let (mut random, mut opcodes) = (fastrand::Rng::with_seed(1), [false; 256]);
        for _ in 0..200_000 {
            let mut bytes = vec![0; 4 * random.usize(..18)];
            random.fill(&mut bytes);
            let Some(packet) = Burst::from_transport_bytes(&bytes) else {
                continue;
            };
            let again = packet.transport_bytes();
            assert_eq!((again[0], again.len()), (bytes[0], bytes.len()));
            let twice = Burst::from_transport_bytes(&again).unwrap();
            // Only a message's last packet can be solicited.
            let solicited = packet.solicited && packet.last;
            assert_eq!(twice.payload.to_vec(), packet.payload.to_vec());
            let expected = Burst {
                solicited,
                ..packet
            };
            assert_eq!(format!("{twice:?}"), format!("{expected:?}"));
            opcodes[usize::from(bytes[0])] = true;
        }
        // RC and XRC have 23 each and the two masked atomics, UC has 12 and UD 2.
        assert_eq!(opcodes.iter().filter(|&&seen| seen).count(), 64);
    }
}
