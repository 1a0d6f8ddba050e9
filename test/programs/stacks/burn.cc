// Spends most of its time in `heavy`, and some in `light`, in streams and in exceptions.
#include <functional>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace work
{

volatile unsigned long sink;

template <int Turns> struct Mill {
	__attribute__((noinline)) static void heavy()
	{
		for (int i = 0; i < Turns; i++)
			sink = sink * 31 + 7;
	}
};

__attribute__((noinline)) void light()
{
	for (int i = 0; i < 30000; i++)
		sink = sink * 33 + 7;
}

void repeat(const std::function<void()> &step)
{
	for (int i = 0; i < 2000; i++) {
		try {
			step();
			std::ostringstream text;
			text << i;
			throw std::runtime_error(text.str());
		} catch (const std::exception &) {
		}
	}
}

} // namespace work

int main()
{
	std::thread(work::repeat, work::light).join();
	work::repeat(work::Mill<90000>::heavy);
	return static_cast<int>(work::sink & 0);
}
