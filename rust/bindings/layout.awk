# SPDX-License-Identifier: GPL-2.0
#
# Turns bindgen's layout assertions into C ones, for the structures whose names
# match the variable `structs`.

BEGIN { RS = ";" }

{ gsub(/[ \t\n]+/, " ") }

match($0, "pub struct (" structs ") ") {
	name = substr($0, RSTART + 11, RLENGTH - 12)
	# Anonymous and nested types have no such name in C.
	if (name !~ /__bindgen|^uverbs_attr_bundle_/)
		is_struct[name] = 1
}

match($0, /"(Size of|Alignment of|Offset of field:) [A-Za-z0-9_:]+"/) {
	words = split(substr($0, RSTART + 1, RLENGTH - 2), word, " ")
	split(word[words], path, "::")
	if (!(path[1] in is_struct) || !match($0, /- [0-9]+usize/))
		next
	value = substr($0, RSTART + 2, RLENGTH - 7)

	# bindgen appends an underscore to Rust's keywords.
	sub(/_$/, "", path[2])
	if (word[1] == "Size")
		printf "static_assert(sizeof(struct %s) == %s);\n", path[1], value
	else if (word[1] == "Alignment")
		printf "static_assert(__alignof__(struct %s) == %s);\n", path[1], value
	else
		printf "static_assert(offsetof(struct %s, %s) == %s);\n", path[1], path[2], value
	found++
}

END {
	if (!found) {
		print "no layout assertions in " FILENAME > "/dev/stderr"
		exit 1
	}
}
