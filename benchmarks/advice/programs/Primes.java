import java.math.BigInteger;
import java.util.stream.IntStream;

/** Primes ROUNDS: count primes, on all the processors that the JVM is given. */
class Primes {
    static long count(int round) {
        return IntStream.range(0, 10_000)
            .filter(n -> BigInteger.valueOf(1_000_003L * round + n).isProbablePrime(5)).count();
    }

    public static void main(String[] words) {
        int rounds = Integer.parseInt(words[0]);
        System.out.println(IntStream.range(0, rounds).parallel().mapToLong(Primes::count).sum());
    }
}
