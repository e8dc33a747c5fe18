// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the fields in which two traces differ.
//!
//! Drivers may order and repeat their commands differently. So within each step, and for each kind
//! of command or request, what is compared is the set of values that each field takes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{ensure, Result};

use super::record::START;

/// Addresses and object numbers, by the last part of their name. They count as set or zero.
const ADDRESSES: &[&str] = &[
    "address",
    "alt_base",
    "arbel_pd",
    "arm_record",
    "aux_base",
    "base_qpn",
    "cmpt_base",
    "consumer_record",
    "cq_base",
    "cqn",
    "default_qpn",
    "dgid",
    "dlid",
    "eec_base",
    "eq_base",
    "eqn",
    "error_eqn",
    "frame",
    "gid",
    "group_base",
    "icm_address",
    "key",
    "mpt_base",
    "mtt_address",
    "mtt_base",
    "mtt_offset",
    "page_list",
    "pd",
    "qp_base",
    "qpn",
    "receive_cqn",
    "record",
    "region_key",
    "remote_qpn",
    "responder_address",
    "responder_base",
    "rq_record",
    "rule_base",
    "send_cqn",
    "sq_record",
    "srq_base",
    "srqn",
    "start",
    "tavor_pd",
    "uar",
    "uar_context_base",
    "uar_scratch_base",
    "udp_base_qpn",
    "window_key",
    "wqe_key",
    "xrcd",
];

/// Commands whose `input` is a value, and not the address of a mailbox.
const WITH_IMMEDIATE_INPUT: &[&str] = &["ARM_SRQ", "MAP_EQ"];
/// The bits of an `input_modifier` that are flags beside an object's number.
const MODIFIER_FLAGS: u64 = 0xc000_0000;

/// Kinds that the subnet manager, a timer or the state of an allocator brings about, in whichever step.
const UNTIMED: &[&str] = &[
    "MAD_IFC",
    "MAP_ICM",
    "UNMAP_ICM",
    "MLX",
    "Ethernet",
    "DUMP_ETH_STATS",
    "QUERY_IF_STAT",
];

/// The field that says whether a kind, or one of its structures, was there at all.
const SENT: &str = "sent";

type Values = BTreeSet<String>;
/// The fields that are not zero.
type Structure<'a> = BTreeMap<&'a str, &'a str>;

/// A step, a kind of command or request, and the name of a structure within it.
type Place<'a> = (&'a str, String, &'a str);

/// How one field differs.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Difference {
    pub kinds: BTreeSet<String>,
    pub steps: BTreeSet<String>,
    /// What the C driver gave, and what mlxrs did, wherever that was not the same.
    pub values: [Values; 2],
}

fn fields(line: &str) -> Structure<'_> {
    let pairs = line.split(' ').filter_map(|word| word.split_once('='));
    pairs.filter(|&(_, value)| value != "0x0").collect()
}

/// The words of a command or request that are no fields, with the service of a QP that it is for.
fn kind(head: &str, parts: &[&str]) -> String {
    let words = head
        .split(' ')
        .filter(|word| !word.contains('=') && *word != "command");
    let context = parts.iter().find(|part| part.starts_with("  in QpContext"));
    let service = context.map(|context| match fields(context).get("shared.service") {
        None => "RC",
        Some(&"0x1") => "UC",
        Some(&"0x3") => "UD",
        Some(&"0x6") => "XRC",
        Some(_) => "QP0/1",
    });
    words.chain(service).collect::<Vec<_>>().join(" ")
}

fn parse(trace: &str) -> BTreeMap<Place<'_>, Vec<Structure<'_>>> {
    let (mut places, mut step) = (BTreeMap::<_, Vec<_>>::new(), START);
    let lines: Vec<_> = trace.lines().collect();
    for record in lines.chunk_by(|_, next| next.starts_with(' ') || next.starts_with("step ")) {
        let (head, parts) = (record[0], &record[1..]);
        let kind = kind(head, parts);
        let untimed = kind.split(' ').any(|word| UNTIMED.contains(&word));
        let inputs = parts.iter().filter_map(|part| part.strip_prefix("  in "));
        let inputs = inputs.map(|text| text.split_once(' ').unwrap_or((text, "")));
        for (name, text) in [("", head)]
            .into_iter()
            .chain(inputs)
            .filter(|_| !head.starts_with("step "))
        {
            let place = (if untimed { START } else { step }, kind.clone(), name);
            places.entry(place).or_default().push(fields(text));
        }
        // A step may end in the middle of a record.
        step = record
            .iter()
            .filter_map(|line| line.strip_prefix("step "))
            .last()
            .unwrap_or(step);
    }
    places
}

/// Whether a field changes from run to run, whichever the driver.
fn is_left_out((step, kind, structure): &Place, field: &str) -> bool {
    match (*structure, field) {
        ("Mad", _) | ("Bth", "psn") => true,
        // The page allocator decides these.
        ("Mapping", "log_pages")
        | ("Mpt", "page_shift" | "log_page_size")
        | (_, "pages.log_page_size") => true,
        // IPoIB draws the first, and TCP decides the others.
        (_, "shared.send_psn" | "shared.receive_psn") => *step == START,
        // rdma_cm derives it from a random port.
        ("QpContext", "primary_path.address.flow_label") => *step == START,
        ("DataSegment" | "InlineSegment", "length") | ("", "size") => {
            *step == START && kind.contains(" UD") || kind.starts_with("request Ethernet")
        }
        ("LsoSegment", "header_size" | "segment_size") => kind.starts_with("request Ethernet"),
        // The random key lies over this path.
        ("RssContext", _) => field.starts_with("qp.alternate_path."),
        // All are the word of the key. mlx4_en leaves in it what an earlier WQE had there.
        ("SendFlags", "immediate" | "dlid" | "loopback_mac_low") => {
            kind.starts_with("request Ethernet") || kind.ends_with("SEND_INVALIDATE")
        }
        _ => false,
    }
}

/// RoCE v2's, which comes from the QPNs or the flow label. Traces show it as part of `QpContext`.
const UDP_SOURCE_PORT: &str = "unnamed_0x80";

/// What counts of a field's `value` in a `kind` of command or request.
fn shown(kind: &str, field: &str, value: &str) -> String {
    let digits = value.trim_start_matches("0x");
    let is_address = match field.rsplit('.').next() {
        Some("input") => !WITH_IMMEDIATE_INPUT.contains(&kind),
        Some("input_modifier") if kind.ends_with("_PORT") => false,
        Some("input_modifier") => match u64::from_str_radix(digits, 16) {
            Ok(bits) if bits & MODIFIER_FLAGS != 0 => {
                return format!("set+{:#x}", bits & MODIFIER_FLAGS)
            }
            _ => true,
        },
        Some("bitmap") if kind == "SET_VLAN_FLTR" => {
            let nibbles = digits.chars().filter_map(|digit| digit.to_digit(16));
            return format!("{} set", nibbles.map(u32::count_ones).sum::<u32>());
        }
        Some(UDP_SOURCE_PORT) => kind.starts_with("RTR2RTS_QP"),
        name => name.is_some_and(|name| ADDRESSES.contains(&name)),
    };
    match digits.as_bytes() {
        _ if is_address => "set",
        [b'0'..=b'9'] => digits,
        _ => value,
    }
    .to_owned()
}

fn values(structures: &[Structure], kind: &str, field: &str) -> Values {
    let of = |structure: &Structure| match structure.get(field) {
        None => "0".to_owned(),
        Some(value) => shown(kind, field, value),
    };
    structures.iter().map(of).collect()
}

/// The differences between the C driver's trace and that of mlxrs, by field.
pub fn compare(traces: [&str; 2]) -> Result<BTreeMap<String, Difference>> {
    let steps =
        traces.map(|trace| Vec::from_iter(trace.lines().filter(|line| line.starts_with("step "))));
    ensure!(
        steps[0] == steps[1],
        "the traces are of different workloads"
    );

    let sides = traces.map(parse);
    let mut differences = BTreeMap::<String, Difference>::new();
    for place in BTreeSet::from_iter(sides.iter().flat_map(BTreeMap::keys)) {
        let (step, kind, structure) = place;
        let mut note = |field: String, values: [Values; 2]| {
            if values[0] != values[1] {
                let difference = differences.entry(field).or_default();
                difference.kinds.insert(kind.clone());
                difference.steps.insert(step.to_string());
                difference
                    .values
                    .iter_mut()
                    .zip(values)
                    .for_each(|(all, new)| all.extend(new));
            }
        };
        let owner = if structure.is_empty() {
            kind.as_str()
        } else {
            structure
        };
        let found = sides.each_ref().map(|side| side.get(place));
        if let [Some(c), Some(ours)] = found {
            let names = BTreeSet::from_iter(c.iter().chain(ours).flat_map(BTreeMap::keys));
            for name in names.into_iter().filter(|name| !is_left_out(place, name)) {
                note(
                    format!("{owner}.{}", name.trim_start_matches("shared.")),
                    [c, ours].map(|side| values(side, kind, name)),
                );
            }
        } else if structure.is_empty()
            || sides
                .iter()
                .all(|side| side.contains_key(&(*step, kind.clone(), "")))
        {
            note(
                format!("{owner}.{SENT}"),
                found.map(|side| [if side.is_some() { "yes" } else { "no" }.into()].into()),
            );
        }
    }
    Ok(differences)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "step one\n\
        command SW2HW_CQ modifier=0x0 input=0x1000\n  in CqContext log_size=0x3 record=0x2000\n\
        step two\n\
        command SW2HW_CQ modifier=0x0 input=0x1000\n  in CqContext log_size=0x4 record=0x2000\n\
        request RC SEND size=0x10\n  in SendFlags signaled=0x1\n";

    fn differences(other: &str) -> Vec<String> {
        let all = compare([TRACE, other]).unwrap();
        all.iter()
            .map(|(field, it)| format!("{field} {:?}", it.values))
            .collect()
    }

    #[test]
    fn addresses_and_repetition_do_not_count() {
        let other = TRACE.replace("000", "400")
            + "request RC SEND size=0x10\n  in SendFlags signaled=0x1\n";
        assert_eq!(differences(&other), [""; 0]);
    }

    #[test]
    fn any_other_change_does() {
        let swapped = TRACE
            .replace("0x3", "0x5")
            .replace("0x4", "0x3")
            .replace("0x5", "0x4");
        for (other, expected) in [
            (swapped, r#"CqContext.log_size [{"3", "4"}, {"3", "4"}]"#),
            (
                TRACE.replace(" record=0x2000", ""),
                r#"CqContext.record [{"set"}, {"0"}]"#,
            ),
            (
                TRACE.replace("modifier=0x0", "modifier=0x1"),
                r#"SW2HW_CQ.modifier [{"0"}, {"1"}]"#,
            ),
            (
                TRACE.replace("signaled", "unnamed_0x04=0x80 signaled"),
                r#"SendFlags.unnamed_0x04 [{"0"}, {"0x80"}]"#,
            ),
            (
                TRACE.to_owned() + "command SYNC_TPT\n  in Mpt key=0x1\n",
                r#"SYNC_TPT.sent [{"no"}, {"yes"}]"#,
            ),
            (
                TRACE.to_owned() + "  in RemoteSegment\n",
                r#"RemoteSegment.sent [{"no"}, {"yes"}]"#,
            ),
        ] {
            assert_eq!(differences(&other), [expected]);
        }
    }

    #[test]
    fn arguments_that_are_no_addresses_count_in_full() {
        assert_eq!(shown("MAP_EQ", "input", "0x7fe"), "0x7fe");
        assert_eq!(shown("SET_PORT", "input", "0x7fe"), "set");
        assert_eq!(shown("SET_PORT", "input_modifier", "0x2"), "2");
        assert_eq!(shown("MAP_EQ", "input_modifier", "0x2"), "set");
        let unmap = shown("MAP_EQ", "input_modifier", "0x80000002");
        assert_eq!(unmap, "set+0x80000000");
    }

    #[test]
    fn traces_of_different_steps_are_refused() {
        assert!(compare([TRACE, &TRACE.replace("two", "three")]).is_err());
    }
}
