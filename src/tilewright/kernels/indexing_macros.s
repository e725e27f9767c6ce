// What looking up rows and writing them share. ELEMENT is the bytes of an element.
//
// Rows are moved in the largest unit that divides them: 8 bytes or 4, at 2 slots each, or else an element
// at a time, at 11 slots each. All operands are 8-byte aligned. Time never depends on the positions.

#define from m0
#define to m1
#define step m2         // Of `from`, in units.
#define units m3
#define turn m4
#define value m5        // Only a move of elements overwrites these three.
#define place m6
#define old m7

.macro load_element register, pointer, stride
  .if ELEMENT == 2
    ldz16step \register, $mzero, \pointer+=, \stride
  .else
    ldz8step \register, $mzero, \pointer+=, \stride
  .endif
.endm

// Move `count` units, which is below 4,096. The pointer `to` advances by `stride` units.
.macro move_units count, bytes, stride
  .if \bytes == 8
    repeat \count, 2
    { ld64step $a0:1, $mzero, $from+=, $step;   fnop }
    { st64step $a0:1, $mzero, $to+=, \stride;   fnop }
  .elseif \bytes == 4
    repeat \count, 2
    { ld32step $a0, $mzero, $from+=, $step;     fnop }
    { st32step $a0, $mzero, $to+=, \stride;     fnop }
  .else
    // The chip stores whole words, so the element's change is added to its word.
    repeat \count, 11
    { load_element $value, $from, $step;        fnop }
    { mov $place, $to;                          fnop }
    { load_element $old, $to, \stride;          fnop }
    { sub $value, $value, $old;                 fnop }
    { and $old, $place, 3;                      fnop }
    { sub $place, $place, $old;                 fnop }
    { shl $old, $old, 3;                        fnop }
    { shl $value, $value, $old;                 fnop }
    { ld32 $old, $place, $mzero, 0;             fnop }
    { add $old, $old, $value;                   fnop }
    { st32 $old, $place, $mzero, 0;             fnop }
  .endif
.endm

// Go on at the routine for the rows' unit: `longs`, `words`, or else the next instruction. Takes 3 slots
// for the first, and otherwise 5.
.macro choose_unit row_bytes
    argument $units, \row_bytes
    and $turn, $units, 7
    brz $turn, longs
    and $turn, $units, 3
    brz $turn, words
.endm
