// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Topology files as the tools print them, and as people write and damage them.

use std::path::Path;

use mlxrs_emu_topology::{End, Kind, Topology, MAX_NODES};

const DISCOVERED: &str = r#"#
# Topology file: generated on Tue Mar  3 10:00:00 2026
#
Non-Chassis Nodes

vendid=0x8f1
devid=0xc738
sysimgguid=0xf452140300000aaa
switchguid=0xf452140300000010(f452140300000010)
Switch	8 "S-f452140300000010"		# "MF0;leaf:SX6036/U1" enhanced port 0 lid 3 lmc 0
[1]	"H-0002c90300001000"[1](2c90300001001) 		# "oak mlx4_0" lid 1 4xFDR10
[2][ext 7]	"H-0002c90300002000"[2](2c90300002007) 		# "elm 12xDDR" lid 2 1xDDR

vendid=0x2c9
devid=0x1003
caguid=0x2c90300001000
Ca	2 "H-0002c90300001000"		# "oak mlx4_0"
[1](2c90300001001) 	"S-f452140300000010"[1]		# lid 1 lmc 0 "MF0;leaf:SX6036/U1" lid 3 4xFDR10

caguid=0x2c90300002000
Ca	2 "H-0002c90300002000"		# "elm 12xDDR"
[1](2c90300002001) 	"H-0002c90300003000"[1]		# lid 1 lmc 0 "oak mlx4_1" lid 2 4xEDR s=4 w=2 v=4
[2](2c90300002007) 	"S-f452140300000010"[2]		# lid 2 lmc 0 "MF0;leaf:SX6036/U1" lid 3 1xDDR

caguid=0x2c90300003000
Ca	1 "H-0002c90300003000"		# "oak mlx4_1"
"#;

fn cables(topology: &Topology) -> Vec<String> {
    let cables = topology.cables().iter();
    let show =
        |[a, b]: [End; 2], rate| format!("{}:{} {}:{} {rate}", a.node, a.port, b.node, b.port);
    cables.map(|cable| show(cable.ends, cable.rate)).collect()
}

fn error(text: &str) -> String {
    format!("{:#}", text.parse::<Topology>().unwrap_err())
}

#[test]
fn what_ibnetdiscover_prints_is_read_whole() {
    let topology: Topology = DISCOVERED.parse().unwrap();
    assert_eq!(
        cables(&topology),
        ["0:1 1:1 4xFDR10", "0:2 2:2 1xDDR", "2:1 3:1 4xEDR"]
    );
    let [switch, _, elm, _] = topology.nodes() else {
        panic!("{topology:?}");
    };
    assert_eq!(
        (switch.kind, switch.ports(), switch.vendor, switch.device),
        (Kind::Switch, 8, 0x8f1, 0xc738)
    );
    assert_eq!(switch.description, "MF0;leaf:SX6036/U1");
    assert_eq!(
        (switch.guid, switch.system_guid),
        (0xf452140300000010, 0xf452140300000aaa)
    );
    assert_eq!(elm.port_guids, [0x2c90300002001, 0x2c90300002007]);
    assert_eq!(elm.system_guid, elm.guid);
}

#[test]
fn ibsims_short_form_has_defaults_and_masks() {
    let text = "hcaguids=0x100\nHca 2 \"a\" # first one\n[1] \"s\"\n[2] \"s\"[2] w=15 s=3\n\
                speed=1\nHca 1 \"b\"\n[1] \"s\"[3]\nSwitch 4 \"s\"\n[2] \"a\"[2] w=4\n[4] \"r\" e=2\nRt 1 \"r\"";
    let topology: Topology = text.parse().unwrap();
    assert_eq!(
        cables(&topology),
        [
            "0:1 2:1 4xQDR",
            "0:2 2:2 8xDDR",
            "1:1 2:3 4xSDR",
            "2:4 3:1 4xEDR"
        ]
    );
    let nodes = topology.nodes();
    assert_eq!((nodes[0].guid, nodes[1].guid), (0x100, 0x103));
    assert_eq!(
        [&*nodes[0].description, &nodes[1].description],
        ["first one", "b"]
    );
}

#[test]
fn adapters_that_name_one_host_share_it_and_a_switch_joins_subnets() {
    let topology: Topology = DISCOVERED.parse().unwrap();
    let hosts = topology.hosts().into_iter();
    let hosts: Vec<_> = hosts.map(|it| (it.name, it.adapters)).collect();
    assert_eq!(hosts, [("oak".into(), vec![1, 3]), ("elm".into(), vec![2])]);

    let subnets = topology.subnets();
    let of = |node, port| subnets.get(&End { node, port });
    assert!(of(1, 1) == of(2, 2) && of(2, 1) == of(3, 1) && of(2, 1) != of(2, 2));
    assert_eq!(of(1, 2), None);
}

#[test]
fn a_node_is_found_by_any_name_that_is_its_alone() {
    let topology: Topology = DISCOVERED.parse().unwrap();
    for name in ["H-0002c90300003000", "OAK mlx4_1", "0x0002C90300003000"] {
        assert_eq!(topology.find(name).unwrap(), 3);
    }
    let twins: Topology = "Ca 1 \"a\" # \"x\"\nCa 1 \"b\" # \"x\"".parse().unwrap();
    assert!(twins.find("x").unwrap_err().to_string().contains("several"));
    assert!(twins.find("c").is_err());
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let clean: Topology = DISCOVERED.parse().unwrap();
    for typed in [
        DISCOVERED.replace('\n', "\r\n"),
        DISCOVERED.replace('\n', "\r"),
        DISCOVERED.replace('\n', " \n\n  "),
        DISCOVERED.replace('\t', " "),
        DISCOVERED
            .replace("Switch", "SWITCH")
            .replace("xDDR\n", "Xddr\n"),
        DISCOVERED.replace("caguid=0x", "CAGUID = 0X"),
        format!("\u{feff}{}", DISCOVERED.trim_end()),
    ] {
        assert_eq!(typed.parse::<Topology>().unwrap(), clean, "{typed}");
    }
}

#[test]
fn a_bad_file_gets_its_line_and_the_cause() {
    let after_two_nodes = [
        (
            "Swich 8 \"t\"",
            "line 3: expected a node, a port or a setting, but found `Swich`",
        ),
        ("Switch \"t\"", "line 3: expected Switch PORTS"),
        ("Switch 255 \"t\"", "line 3: ports count from 1 to 254"),
        ("Ca 1 \"s\"", "line 3: line 1 has a node \"s\" too"),
        ("[1] s[1]", "line 3: expected [PORT]"),
        ("[0] \"s\"[1]", "line 3: ports count"),
        ("[3] \"s\"[1]", "line 3: \"a\" has no port 3"),
        ("[1] \"s\"[9]", "line 3: \"s\" has no port 9"),
        ("[1] \"t\"[1]", "line 3: there is no node \"t\""),
        ("[1] \"a\"[1]", "line 3: a cable has two ends"),
        (
            "[1] \"s\"[1]\n[2] \"s\"[1]",
            "line 4: line 3 cables \"s\"[1] to \"a\"[1]",
        ),
        ("[1] \"s\"[1] # 3xQDR", "line 3: no link runs at 3xQDR"),
        ("[1] \"s\"[1] fast", "line 3: expected w=MASK"),
        ("[1] \"s\"[1] w=0", "line 3: the mask 0 has no width"),
        ("[1](xyz) \"s\"[1]", "line 3: `xyz` is no GUID"),
        (
            "[1](7) \"s\"[1]\n[2](7) \"s\"[2]",
            "line 2: the node on line 2 has the GUID 0x7",
        ),
        ("devid=0x12345", "line 3: `0x12345` is too large"),
        ("colour=1", "line 3: there is no setting `colour`"),
        (
            "include \"more\"",
            "line 3: ibsim's `include` is not supported",
        ),
    ];
    for (rest, cause) in after_two_nodes {
        let error = error(&format!("Switch 8 \"s\"\nCa 2 \"a\"\n{rest}"));
        assert!(error.starts_with(cause), "{rest}: {error}");
    }
    assert_eq!(
        error("[1] \"s\"[1]"),
        "line 1: a port comes before any node"
    );
    assert_eq!(error("# nothing"), "it lists no node");
    assert!(error("C\0a\0").contains("UTF-16"));
}

#[test]
fn what_is_too_large_is_refused() {
    let nodes: String = (0..=MAX_NODES)
        .map(|n| format!("Ca 1 \"{n}\"\n"))
        .collect::<Vec<_>>()
        .concat();
    assert_eq!(error(&nodes), "line 4097: a fabric has at most 4096 nodes");
    let endless = Topology::read(Path::new("/dev/zero")).unwrap_err();
    assert_eq!(
        format!("{endless:#}"),
        "/dev/zero: a topology has at most 8 MiB"
    );
}

#[test]
fn damage_gives_an_error_or_a_sound_topology() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut bytes = DISCOVERED.as_bytes().to_vec();
        let at = random.usize(..bytes.len());
        bytes[at] = *random.choice(b"0129[]\"#\n\xff").unwrap();
        let Ok(topology) = String::from_utf8_lossy(&bytes).parse::<Topology>() else {
            continue;
        };
        let mut ends: Vec<_> = topology.cables().iter().flat_map(|it| it.ends).collect();
        ends.sort();
        assert!(ends.windows(2).all(|pair| pair[0] != pair[1]));
        let exists = |end: &End| (1..=topology.nodes()[end.node].ports()).contains(&end.port);
        assert!(ends.iter().all(exists));
    }
}
