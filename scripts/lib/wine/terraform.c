/* Makes a command of the library that holds Terraform for Windows. */
#include <windows.h>

typedef int (*RunCli)(int count, char **arguments, HANDLE out, HANDLE errors);

int main(int count, char **arguments) {
    RunCli run = (RunCli)(void *)GetProcAddress(LoadLibraryA("libterraform.dll"), "RunCli");
    if (run == NULL) {
        return 127;
    }
    return run(count - 1, arguments + 1, GetStdHandle(STD_OUTPUT_HANDLE), GetStdHandle(STD_ERROR_HANDLE));
}
