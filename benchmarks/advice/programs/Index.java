import java.util.ArrayList;
import java.util.List;

/** Index KEPT_MIB GARBAGE_MIB ROUNDS: each round computes, and leaves that much garbage. */
class Index {
    static volatile byte[] garbage;

    static long mixed(int round) {
        long state = round + 1;
        for (int i = 0; i < 12_000_000; i++) {
            state ^= state << 13;
            state ^= state >>> 7;
            state ^= state << 17;
        }
        return state;
    }

    public static void main(String[] words) {
        List<byte[]> kept = new ArrayList<>();
        for (int i = 0; i < Integer.parseInt(words[0]) * 16; i++) kept.add(new byte[1 << 16]);
        long total = 0;
        for (int round = 0; round < Integer.parseInt(words[2]); round++) {
            for (int i = 0; i < Integer.parseInt(words[1]) * 16; i++) garbage = new byte[1 << 16];
            total += mixed(round);
        }
        System.out.println(total + kept.size());
    }
}
