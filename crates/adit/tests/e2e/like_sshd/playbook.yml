- hosts: all
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
    ansible_become_exe: ./sudo.sh
    ansible_become_password: hunter2
    ansible_remote_tmp: ./.ansible/tmp
    port: 8080
  tasks:
    - ansible.builtin.copy: { src: data, dest: ./data, mode: "0640" }
    - ansible.builtin.template: { src: conf.j2, dest: ./app.conf, mode: "0600" }
    - ansible.builtin.shell: echo "$BECAME" >became
      become: true
    - ansible.builtin.copy: { src: data, dest: ./data, mode: "0640" }
