// What looking up rows and writing them share. ELEMENT is the bytes of an element.
//
// Time may not depend on data. So a row that the tile does not have is moved all the same, from or to the
// frame's scratch, by a pointer that does not advance.
//
// Rows are moved in the largest unit that divides them: 8 bytes or 4, at 2 slots each, or else an element
// at a time, at 11 slots each. All operands are 8-byte aligned.

#define from m0         // Both count from the frame.
#define to m1
#define from_step m2    // In units.
#define to_step m3
#define units m4
#define turn m5
#define value m6        // Only a move of elements overwrites these three.
#define place m7
#define old m8

.macro load_element register, pointer, step
  .if ELEMENT == 2
    ldz16step \register, $mvertex_base, \pointer+=, \step
  .else
    ldz8step \register, $mvertex_base, \pointer+=, \step
  .endif
.endm

.macro move_units bytes
  .if \bytes == 8
    long_repeat $units, $turn, 2
    { ld64step $a0:1, $mvertex_base, $from+=, $from_step;   fnop }
    { st64step $a0:1, $mvertex_base, $to+=, $to_step;       fnop }
  .elseif \bytes == 4
    long_repeat $units, $turn, 2
    { ld32step $a0, $mvertex_base, $from+=, $from_step;     fnop }
    { st32step $a0, $mvertex_base, $to+=, $to_step;         fnop }
  .else
    // The chip stores whole words, so the element's change is added to its word.
    long_repeat $units, $turn, 11
    { load_element $value, $from, $from_step;               fnop }
    { mov $place, $to;                                      fnop }
    { load_element $old, $to, $to_step;                     fnop }
    { sub $value, $value, $old;                             fnop }
    { and $old, $place, 3;                                  fnop }
    { sub $place, $place, $old;                             fnop }
    { shl $old, $old, 3;                                    fnop }
    { shl $value, $value, $old;                             fnop }
    { ld32 $old, $mvertex_base, $place, 0;                  fnop }
    { add $old, $old, $value;                               fnop }
    { st32 $old, $mvertex_base, $place, 0;                  fnop }
  .endif
    end_long_repeat $units, $turn
.endm

// Turn the offset of a row in the argument `operand` into a pointer that counts from the frame, or into one
// to the scratch if `present` is 0. Overwrites `turn`. Takes 6 slots.
.macro point_at_row pointer, operand, present
    argument $turn, \operand
    add \pointer, \pointer, $turn
    sub \pointer, \pointer, $mvertex_base
    add \pointer, \pointer, -FRAME_SCRATCH
    mul \pointer, \pointer, \present
    add \pointer, \pointer, FRAME_SCRATCH
.endm

// Go on at the routine for the rows' unit: `longs`, `words` or `elements`. Takes 3 slots for the first, and
// otherwise 5.
.macro choose_unit row_bytes
    argument $units, \row_bytes
    and $turn, $units, 7
    brz $turn, longs
    and $turn, $units, 3
    brz $turn, words
.endm
